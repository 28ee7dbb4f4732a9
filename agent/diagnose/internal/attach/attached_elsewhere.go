package attach

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var volumeAttachedElsewhere = rule.Entry{
	Reason:         "VolumeAttachedElsewhere",
	Condition:      rule.VolumeAttachProblem,
	Owner:          rule.OwnerStorage,
	EventAfter:     rule.EventDelay,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         []rule.Stage{rule.StageAttach},
	Breaks:         rule.PartAttachment,
	Hides:          rule.Symptoms{Reasons: []rule.Reason{"VolumeNotAttached"}},
	Meaning: "A pod's volume is attached to another node that does not let go of it: that node is NotReady or deleted, its pod is stuck Terminating, or the detach does not finish. " +
		"If that node is Ready and a pod there is running or within its grace period, that is the workload's doing: there is an Event on the pod, and no condition.",
	ClearedBy: "The volume is attached here, or the pod is deleted.",
	Steps: []rule.Step{
		findHolderStep,
		checkAttacherStep,
		forceDetach,
		{
			ID: "fence", Risk: rule.RiskDataLoss, RunbookOnly: true,
			Text: "If that node is dead, confirm that it is powered off. Only then taint it `node.kubernetes.io/out-of-service`, which detaches every volume there. Before Kubernetes 1.26, delete its Node instead: the detach then takes six minutes more.",
		},
		removeFinalizer,
	},
	Needs:       []rule.Need{rule.NeedPods, rule.NeedMounts, rule.NeedStorage, rule.NeedAPI},
	Rule:        rule.PerWaitingPod(findVolumeAttachedElsewhere),
	ClusterRule: findHeldInCluster,
	Advise:      adviseOnAttachment,
	Saved: rule.Saved{
		Causes:  []facts.Cause{facts.AttachedElsewhere},
		Summary: "a pod's volume is still attached to another node",
		Read:    readMultiAttach,
		Confirm: confirmByTimeout,
	},
}

var findHolderStep = rule.Step{
	ID:   "find-holder",
	Text: "Find the other node with `kubectl sleuth volume PV` or `kubectl get volumeattachments`. If it is alive, read its conditions: an unmount may be stuck there.",
}

var forceDetach = rule.Step{ID: "force-detach", Risk: rule.RiskDataLoss, Text: "NotReady does not mean dead. Forcing a detach from a node that still writes corrupts the volume."}

func findVolumeAttachedElsewhere(v *rule.View, pod *rule.WaitingPod) (rule.WaitCause, bool) {
	// HeldElsewhere is checked first, so that a volume which is the workload's own fault does not hide it.
	if volume, b, ok := attachCause(v, pod, facts.HeldElsewhere); ok {
		b.Because, b.Brief.Verdict = whyHeld(volume), notItsNode(v, pod)
		adviseOnHolder(volume, &b)
		return b, true
	}
	volume, b, ok := attachCause(v, pod, facts.SharedWithPod)
	b.WorkloadFault = true
	explainShared(volume, &b)
	return b, ok
}

const forceNoDetach = "Force no detach until that node is known to be off: it may still be writing."

func whyHeld(volume facts.BoundVolume) string {
	holder := volume.Attachment.Holder
	if holder.Node == "" {
		return fmt.Sprintf("volume %s is still attached to another node.", volume.Name)
	}
	because := fmt.Sprintf("volume %s is still attached to node %s", volume.Name, holder.Node)
	switch {
	case holder.Deleted:
		because += ", which is deleted"
	case holder.OutOfService:
		because += ", which is marked out of service"
	case holder.NotReady:
		because += ", which is NotReady"
	}
	switch {
	case holder.Detaching:
		because += ": its detach does not finish."
	case holder.PodLeaving:
		because += fmt.Sprintf(": pod %s is stuck Terminating there.", holder.Pod)
	case holder.Pod.Name != "":
		because += fmt.Sprintf(": pod %s is still bound there.", holder.Pod)
	default:
		because += ": no pod there uses it, and Kubernetes has yet to ask for the detach."
	}
	return because
}

func adviseOnHolder(volume facts.BoundVolume, b *rule.WaitCause) {
	b.Command = rule.Shell("kubectl", "sleuth", "volume", volume.Name)
	switch holder, attacher := volume.Attachment.Holder, rule.CheckAttacher(volume); {
	case holder.Node == "":
		b.Next, b.Then = "find that node ("+b.Command+").", forceNoDetach+" For the detach, "+attacher+"."
	case !holder.IsDown() && !holder.Detaching:
		b.Next, b.Then = "see what keeps it there ("+b.Command+").", "Force no detach: that node works, and may still be writing. For the detach, "+attacher+"."
	case !holder.IsDown(), holder.OutOfService:
		b.Next, b.Then = attacher+".", "To see its state, run "+b.Command+"."
	default:
		b.Next, b.Then = "find out whether that node is off or only cut off ("+b.Command+").", forceNoDetach+" For the detach, "+attacher+"."
	}
}

func explainShared(volume facts.BoundVolume, b *rule.WaitCause) {
	holder := volume.Attachment.Holder
	user := "a pod on another node"
	if holder.Pod.Name != "" {
		user = fmt.Sprintf("pod %s on node %s", holder.Pod, holder.Node)
	} else if holder.Node != "" {
		user = fmt.Sprintf("another PersistentVolume of the same disk on node %s", holder.Node)
	}
	b.Because = fmt.Sprintf("volume %s can be on one node only, and %s had it first.", volume.Name, user)
	switch {
	case holder.PodLeaving:
		b.Detail, b.Next = "That pod is shutting down.", "wait: the volume moves once that pod has stopped, at the end of its grace period at the latest."
	case holder.Pod.Name != "":
		b.Next, b.Then = "stop one of the two pods.", "A Deployment with such a volume needs the strategy Recreate."
	default:
		b.Command = rule.Shell("kubectl", "sleuth", "volume", volume.Name)
		b.Next = "see what has it (" + b.Command + ")."
	}
}

// confirmByTimeout counts a Multi-Attach error that has ended, if its pod timed out for it. The timeout would be the finding otherwise.
func confirmByTimeout(_ facts.SavedLog, own, all []*rule.LoggedError) {
	timeouts := map[facts.PodRef]facts.Span{}
	for _, e := range all {
		if span := timeouts[e.Pod]; e.Confirmed && e.Signal.Kind == facts.VolumeWaitTimedOut {
			span.Add(e.Span)
			timeouts[e.Pod] = span
		}
	}
	for _, e := range own {
		span, timedOut := timeouts[e.Pod]
		e.Confirmed = e.Confirmed || (timedOut && e.Lasted >= e.Tolerance && rule.Overlap(e.Span, span, facts.VolumeWait+time.Minute))
	}
}

func readMultiAttach(e *rule.LoggedError) {
	if e.LoggedOnce = true; e.Ended {
		e.Lasted = max(e.Lasted, e.EndedAt.Sub(e.First))
	}
}

// findHeldInCluster finds the volumes on nodes that are down, and those that have or could get a second writer.
func findHeldInCluster(v *rule.View) []rule.Finding {
	c := v.Cluster
	findings := stuckAttachments(v, func(a facts.VolumeAttachment, node string) string {
		return fmt.Sprintf("volume %s is attached to %s. That does not show that the node has stopped writing.", a.Volume, node)
	}, facts.Attached)
	for _, volume := range c.Volumes {
		findings = append(findings, secondWriters(c, volume)...)
	}
	for name := range c.Nodes {
		if m := machineOf(c, name); c.Scope == facts.AllVolumes && m.isTaintedByMistake() {
			f := atRisk(fmt.Sprintf("node %s has the taint %s, but still runs (%s). Kubernetes detaches its volumes without waiting for their unmount.",
				name, outOfServiceTaint, m.runningBecause), m.safeSteps(c)...)
			f.Node = name
			findings = append(findings, f)
		}
	}
	return findings
}

// secondWriters finds the nodes that still use a volume which Kubernetes has given to another, as after a forced detach.
func secondWriters(c *facts.Cluster, volume *facts.ClusterVolume) (findings []rule.Finding) {
	attachments := attachmentsOf(volume)
	i := slices.IndexFunc(attachments, hasBeenAttached)
	if i < 0 || !volume.SingleNode {
		return nil
	}
	owner := attachments[i].Node
	for user := range volume.Holds {
		if verdict, _ := verdictOn(c, volume, user); verdict == facts.InUse && !slices.Contains(volume.Nodes(), user) {
			findings = append(findings, rule.Finding{
				Subject: user, Node: user, Since: c.Time, Volumes: []string{volume.Name}, Pods: podsOn(c, user, volume),
				Summary: fmt.Sprintf("volume %s is attached to node %s, but node %s still uses it. Two writers corrupt it.", volume.Name, owner, user),
				Advice: []rule.Step{
					{ID: "stop-writers", Text: fmt.Sprintf("Stop what holds it on %s at once, and the pod on %s. Check the data before either starts again.", user, owner)},
					forceDetach, removeFinalizer,
				},
			})
		}
	}
	return findings
}
