package mount

import (
	"fmt"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var csiOperationStuck = rule.Entry{
	Reason:         "CSIOperationStuck",
	Condition:      rule.VolumeMountProblem,
	Owner:          rule.OwnerStorage,
	EventAfter:     rule.EventDelay,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Fallback:       true,
	Stages:         []rule.Stage{rule.StageMount},
	Breaks:         rule.PartMount,
	Meaning: "A call to a CSI driver has run past the kubelet's 2-minute limit. The `operation already exists` errors that follow are its retries, " +
		"and are folded under the first error.",
	ClearedBy: "The volume is mounted, the call ends in another error, or the pod is deleted.",
	Steps: []rule.Step{
		{ID: "read-driver-log", Text: "Read the driver's log on this node from the first call onwards, and look for a process in its pod that hangs."},
		{ID: "check-network", AfterNext: true, Text: "Check this node's network to the storage system."},
		restartDriver,
		{ID: "kill-mkfs", For: rule.OnDisk, Risk: rule.RiskDataLoss, Text: "Killing a mkfs or fsck that is only slow damages the volume."},
	},
	Needs: rule.LogNeeds,
	Rule:  rule.PerWaitingPod(findCSIOperationStuck),
	Saved: rule.Saved{
		Causes:  []facts.Cause{facts.CallTimedOut, facts.CallStillRunning},
		Summary: "a call to a CSI driver does not return",
		Read:    readStuckCall,
	},
}

func findCSIOperationStuck(v *rule.View, pod *rule.WaitingPod) (rule.WaitCause, bool) {
	failure, ok := pod.FirstFailure(v, facts.CallTimedOut, facts.CallStillRunning)
	if !ok {
		return mayBeInFirstCall(v, pod)
	}
	since := failure.First
	if failure.Cause == facts.CallTimedOut {
		since = rule.Latest(pod.Since, since.Add(-rule.CSICallLimit))
	}
	driver := driverOf(pod, failure)
	b := rule.WaitCause{
		Volumes:         []string{failure.Volume},
		Subject:         driver,
		WorkloadFault:   pod.IsAtFault(failure),
		WorkloadSubject: inlineOf(driver),
		Since:           since,
		Kind:            rule.KindOf(pod.SourceOf(v, failure.Volume).Protocol),
		Because:         fmt.Sprintf("a call to CSI driver %s for volume %s does not return.", driver, failure.Volume),
		Evidence:        failure.Error,
		Next:            "read the log of the driver's pod on this node from before that time, and look for a map, mount, mkfs or fsck that hangs in it.",
	}
	if b.Kind == rule.OnShare {
		b.Next = "read the log of the driver's pod on this node from before that time, and check that the volume's server answers this node."
	}
	// The first error says the most. It is not repeated once the driver refuses the retries.
	for _, series := range pod.Series {
		if series.Cause == facts.CallTimedOut && series.Volume == failure.Volume && series.First.Before(failure.First) {
			b.Since, b.Evidence = rule.Latest(pod.Since, series.First.Add(-rule.CSICallLimit)), series.Error
		}
	}
	if len(pod.Failures(v, facts.CallStillRunning)) > 0 {
		b.Because += ` Its "already exists" errors are only the retries.`
	}
	return b, true
}

// mayBeInFirstCall gives a tentative cause while the kubelet's first call may still be running. Nothing is logged in that
// time, and the cause hides the vaguer reasons.
func mayBeInFirstCall(v *rule.View, pod *rule.WaitingPod) (rule.WaitCause, bool) {
	const slack = 30 * time.Second
	for _, volume := range pod.Bound(v) {
		attachment := volume.Attachment
		since := rule.Latest(pod.Since, attachment.Since)
		if (attachment.State == facts.Attached || attachment.State == facts.AttachNotNeeded) &&
			v.Now.Sub(since) < rule.CSICallLimit+slack && len(pod.Failures(v)) == 0 {
			return rule.WaitCause{Subject: volume.Driver, Since: since, Tentative: true}, true
		}
	}
	return rule.WaitCause{}, false
}

func readStuckCall(e *rule.LoggedError) {
	e.Subject, e.Note = e.Signal.Driver, `Any "already exists" errors are only its retries.`
	if e.Signal.Driver != "" {
		e.Summary = fmt.Sprintf("a call to CSI driver %s does not return", e.Signal.Driver)
	}
}
