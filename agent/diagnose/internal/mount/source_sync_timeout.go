package mount

import (
	"fmt"
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var volumeSourceSyncTimeout = rule.Entry{
	Reason:         "VolumeSourceSyncTimeout",
	Condition:      rule.VolumeMountProblem,
	Owner:          rule.OwnerControlPlane,
	EventAfter:     rule.EventDelay,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         []rule.Stage{rule.StageLookup},
	Breaks:         rule.PartMount,
	Meaning:        "A pod waits because the kubelet's watch on a Secret or ConfigMap does not sync, again and again, and neither lag nor an outage explains it.",
	ClearedBy:      "The volume is set up, or the pod is deleted.",
	Steps: []rule.Step{
		{
			ID:   "read-reflector-error",
			Text: "Read that object's reflector error in the kubelet's log. If there is none, the apiserver or a proxy before it is slow, or is throttling.",
		},
		{ID: "restart-kubelet", Risk: rule.RiskDisruption, Text: "Restarting the kubelet opens all of its watches again at once, which adds to the load."},
	},
	Needs: rule.LogNeeds,
	Rule:  rule.PerWaitingPod(findVolumeSourceSyncTimeout),
	Saved: rule.Saved{
		Causes:  []facts.Cause{facts.CacheNotSynced},
		Summary: "the kubelet cannot get a pod's Secret or ConfigMap from the apiserver in time",
		Read:    func(e *rule.LoggedError) { e.Routine = e.AtStart },
	},
}

func findVolumeSourceSyncTimeout(v *rule.View, pod *rule.WaitingPod) (rule.WaitCause, bool) {
	failure, ok := pod.FirstFailure(v, facts.CacheNotSynced)
	command := v.KubeletLog() + " | grep reflector"
	b := rule.WaitCause{
		Volumes: []string{failure.Volume},
		Objects: pod.Volume(failure.Volume).Needs,
		// What an outage or a lagging apiserver caused counts only if it happens again afterwards.
		Since:    rule.Latest(failure.First, pod.Unblocked(v)),
		Because:  fmt.Sprintf("the kubelet cannot get the Secret or ConfigMap of volume %s from the apiserver.", failure.Volume),
		Brief:    rule.Brief{Verdict: "Storage is not at fault."},
		Evidence: failure.Error,
		Next:     "read the kubelet's reflector errors (" + command + "), and check the apiservers' load.",
		Command:  command,
	}
	// The kubelet waits only a second for the object, so a single miss is routine.
	b.Tentative = failure.Time.Sub(b.Since) < rule.RaceSpan
	for _, series := range pod.Series {
		if series.Kind == facts.ReflectorFailed && v.IsLive(series) && slices.Contains(pod.Volume(failure.Volume).Needs, series.Object) {
			b.Evidence = series.Error
		}
	}
	if b.WorkloadFault = slices.ContainsFunc(pod.Volume(failure.Volume).Needs, rule.CannotExist); b.WorkloadFault {
		b.Because = fmt.Sprintf("volume %s gives a name that no Secret or ConfigMap can have.", failure.Volume)
		b.Brief, b.Command = rule.Brief{}, ""
		b.Next = "mend that name in the pod's template and replace the pod: its own volumes cannot be edited."
	}
	return b, ok
}
