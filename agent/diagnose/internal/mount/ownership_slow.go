package mount

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var volumeOwnershipSlow = rule.Entry{
	Reason: "VolumeOwnershipSlow",
	Owner:  rule.OwnerWorkload,
	Stages: []rule.Stage{rule.StageMount},
	Breaks: rule.PartMount,
	Meaning: "A pod's volume is mounted, and the kubelet has spent over 30 s giving its files to the pod's `fsGroup`. 1.17's warning on every mount is not enough. " +
		"It rests on one warning of the kubelet's, and ends 10 minutes after that at the latest.",
	ClearedBy: "The pod gets its sandbox, or is deleted.",
	Steps: []rule.Step{
		{ID: "wait", Text: "Wait for the kubelet to finish."},
		{ID: "change-policy", Versions: hasChangePolicy, Text: "For next time, set `fsGroupChangePolicy: OnRootMismatch` (Kubernetes 1.20 and later)."},
		{ID: "delete-pod", Risk: rule.RiskDisruption, Text: "Deleting the pod, or restarting the kubelet, starts the work over."},
	},
	Needs: rule.LogNeeds,
	Rule:  rule.PerWaitingPod(findVolumeOwnershipSlow),
	Saved: rule.Saved{
		Kinds: []facts.SignalKind{facts.OwnershipSlow},
		// The Events of 1.33 and later: the first, and those that give the progress.
		Patterns: rule.SavedMarkers(facts.ErrorPattern{}, "consider using OnRootMismatch", "Setting volume ownership for "),
		Summary:  "the kubelet is giving each file of a volume to the pod's fsGroup, which takes long if there are many",
		Read:     readOwnershipWarning,
	},
}

// ownershipWarningDelay is how long current kubelets take to warn. 1.17 warns at once, on every mount.
const ownershipWarningDelay = 30 * time.Second

func findVolumeOwnershipSlow(v *rule.View, pod *rule.WaitingPod) (rule.WaitCause, bool) {
	warning, warned := pod.LastOf(facts.OwnershipSlow)
	// The kubelet logs no end, but the pod moves on at once if nothing else is lacking.
	if !warned || !pod.NeedsVolumes || !slices.Contains(pod.SetUp, warning.Volume) || len(pod.Failures(v)) > 0 ||
		slices.ContainsFunc(pod.Volumes, func(volume facts.Volume) bool { return volume.Claim != "" && pod.Lacks(volume.Name) }) {
		return rule.WaitCause{}, false
	}
	var then string
	if hasChangePolicy.Overlaps(rule.Exactly(v.Node.ServerMinor)) {
		then = "For next time, set fsGroupChangePolicy: OnRootMismatch."
	}
	return rule.WaitCause{
		Volumes:       []string{warning.Volume},
		WorkloadFault: true,
		Since:         pod.Since,
		Tentative:     v.Now.Sub(pod.Since) < ownershipWarningDelay || v.Now.Sub(warning.Time) < ownershipWarningDelay/3,
		Because:       fmt.Sprintf("volume %s is mounted, but the kubelet is still giving each of its files to the pod's fsGroup.", warning.Volume),
		Next:          "wait: deleting the pod starts it over.",
		Then:          then,
	}, true
}

// hasChangePolicy are the versions with fsGroupChangePolicy.
var hasChangePolicy = rule.Versions{First: 20}

func readOwnershipWarning(e *rule.LoggedError) {
	e.LoggedOnce = true
	// A volume that the kubelet makes itself has few files. An old kubelet warns of it at each sync.
	if e.Kind == rule.FromAPI || strings.Contains(e.Signal.Error, "~empty-dir/") {
		e.Weak, e.Routine = true, true
	}
}
