package diagnose

import "slices"

// The steps that apply to only some versions of Kubernetes. Each says to which, for where the version is not known.
const (
	stepUpgradeAuthorizer = "On Kubernetes 1.17, upgrade the control plane: 1.18 fixed a slow authorizer graph."
	stepRestartOldKubelet = "Restart a kubelet older than 1.19.5 without waiting: it may never notice."
	stepRemoveVolumeDir   = "Remove the empty `volumes/PLUGIN/NAME` with `rmdir`. A kubelet before 1.21 may not, and goes on logging while it is there."
	stepChangePolicy      = "For next time, set `fsGroupChangePolicy: OnRootMismatch` (Kubernetes 1.20 and later)."
)

// minors is a range of the apiserver's minor versions, with both ends. A last of 0 leaves it open.
type minors struct{ first, last int }

// kubeletSkew is how many minor versions a kubelet before 1.25 may be older than its apiserver.
const kubeletSkew = 2

var stepMinors = map[string]minors{
	stepUpgradeAuthorizer: {first: 17, last: 17},
	stepRestartOldKubelet: {last: 19 + kubeletSkew},
	stepRemoveVolumeDir:   {last: 20 + kubeletSkew},
	stepChangePolicy:      {first: 20},
}

// stepApplies takes 0 for a version that is not known, to which any step may apply.
func stepApplies(step string, serverMinor int) bool {
	m := stepMinors[step]
	return serverMinor == 0 || (serverMinor >= m.first && (m.last == 0 || serverMinor <= m.last))
}

// StepsFor returns the steps that apply to a cluster whose apiserver has that minor version, which is 0 if it is not known.
func StepsFor(steps []string, serverMinor int) []string {
	return slices.DeleteFunc(slices.Clone(steps), func(step string) bool { return !stepApplies(step, serverMinor) })
}

// forVersion returns the entry with only the steps that apply.
func (e Entry) forVersion(serverMinor int) *Entry {
	e.SafeSteps, e.RiskySteps = StepsFor(e.SafeSteps, serverMinor), StepsFor(e.RiskySteps, serverMinor)
	return &e
}

// FenceStepFor is StepFence with only the way that works on that version.
func FenceStepFor(serverMinor int) string {
	const confirm = "If that node is dead, confirm that it is powered off. Only then "
	switch {
	case serverMinor == 0:
		return StepFence
	case serverMinor < 26:
		return confirm + "delete its Node, which detaches every volume there six minutes later."
	default:
		return confirm + "taint it `node.kubernetes.io/out-of-service`, which detaches every volume there."
	}
}
