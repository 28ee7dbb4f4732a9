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

// exactly takes 0 for a version that is not known, which may be any.
func exactly(minor int) minors { return minors{minor, minor} }

func (m minors) overlaps(other minors) bool {
	return (m.last == 0 || other.first <= m.last) && (other.last == 0 || m.first <= other.last)
}

func stepApplies(step string, serverMinor int) bool {
	return stepMinors[step].overlaps(exactly(serverMinor))
}

// StepsFor returns the steps that apply to a cluster whose apiserver has that minor version, which is 0 if it is not known.
func StepsFor(steps []string, serverMinor int) []string { return exactly(serverMinor).keep(steps) }

func (m minors) keep(steps []string) []string {
	return slices.DeleteFunc(slices.Clone(steps), func(step string) bool { return !stepMinors[step].overlaps(m) })
}

// forVersion returns the entry with only the steps that apply.
func (e Entry) forVersion(serverMinor int) *Entry { return e.within(exactly(serverMinor)) }

func (e Entry) within(m minors) *Entry {
	e.SafeSteps, e.FurtherSteps, e.RiskySteps = m.keep(e.SafeSteps), m.keep(e.FurtherSteps), m.keep(e.RiskySteps)
	return &e
}
