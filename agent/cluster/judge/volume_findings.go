package judge

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

func (j Judge) volumeFindings(view cluster.Volume, report VolumeReport) (findings []api.Finding) {
	for i := range view.Pods.Items {
		pod := &view.Pods.Items[i]
		if f, ok := j.stranded(pod, view.Chain, nil, view.AllNodes); ok {
			findings = append(findings, f)
		} else if f, ok := j.unboundClaim(pod, view.Chain); ok && objects.Pod(pod).Stage == facts.PodCreating {
			findings = append(findings, f)
		} else if f, ok := j.misplaced(pod, view.Chain, nodeIn(view, pod.Spec.NodeName).Value); ok {
			findings = append(findings, f)
		}
	}
	for _, holder := range report.Holders {
		if f, ok := holderFinding(view, holder, report.Waiting); ok {
			findings = append(findings, j.withHolderSteps(f, view, holder))
		}
	}
	for _, waiting := range report.Waiting {
		if volume := view.Facts(); len(findings) == 0 && view.Driver() != "" {
			volume.Driver, volume.Attachment.State = view.Driver(), facts.AttachNotRequested
			f, _ := diagnose.Unfinished(volume, waiting.Node)
			findings = append(findings, api.NewFinding(f, waiting.Node))
			findings[0].Pods = waiting.Pods
		}
	}
	sortFindings(findings)
	return findings
}

// holderFinding tells of the pods that a node keeps waiting, or else of its own attachment.
func holderFinding(view cluster.Volume, holder Holder, waiting []VolumeNode) (f api.Finding, ok bool) {
	attachment, node := view.AttachmentTo(holder.Node), nodeIn(view, holder.Node)
	attached := attachment != nil || view.AttachedTo(node.Value)
	switch {
	case attached && len(waiting) > 0 && view.Facts().SingleNode:
		pod := podsOn(view, waiting[0].Node)[0]
		message := fmt.Sprintf("pod %s waits on node %s because volume %s is still attached to node %s%s.", nameOf(&pod), waiting[0].Node, view.VolumeName, holder.Node, which(holder.State))
		f = newFinding(diagnose.VolumeAttachedElsewhere, waiting[0].Node, objects.Pod(&pod).Admitted, message)
		for _, other := range waiting {
			f.Pods = append(f.Pods, other.Pods...)
		}
		blameHoldersPod(&f, view, holder)
		return f, true
	case attachment != nil:
		f, ok = attachmentFinding(attachment, node)
	case attached:
		f, ok = onDownNode(view.VolumeName, holder.Node, node)
	case holder.Verdict == api.InUse && view.Facts().SingleNode:
		f, ok = secondWriter(view, holder.Node)
	}
	f.Pods = holder.Pods
	return f, ok
}

// blameHoldersPod names the pod for which the attach controller keeps the volume where it is. Only on a Ready node can that be the workload's doing.
func blameHoldersPod(f *api.Finding, view cluster.Volume, holder Holder) {
	there := slices.DeleteFunc(podsOn(view, holder.Node), func(pod corev1.Pod) bool { return !keepsAttached(pod) })
	if len(there) == 0 {
		return
	}
	pod := there[max(0, slices.IndexFunc(there, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil }))]
	switch {
	case holder.State == Ready && pod.DeletionTimestamp == nil:
		f.Owner, f.Condition, f.Message = diagnose.OwnerWorkload, "", f.Message+" Pod "+nameOf(&pod)+" there had it first."
		f.SafeSteps = []string{"Stop one of the two pods. A Deployment with such a volume needs the strategy Recreate."}
	// A pod's deletionTimestamp is the end of its grace period.
	case holder.State == Ready && view.Now.Before(pod.DeletionTimestamp.Time):
		f.Owner, f.Condition, f.Message = diagnose.OwnerWorkload, "", f.Message+" Pod "+nameOf(&pod)+" there is shutting down."
		f.SafeSteps = []string{"Wait: the volume moves once that pod has stopped, which it must by " + stamp(pod.DeletionTimestamp.Time) + "."}
	default:
		f.Message += fmt.Sprintf(" Kubernetes asks for no detach while pod %s is %s there.", nameOf(&pod), podState(&pod))
	}
}

// secondWriter tells of a node that still uses a volume which Kubernetes has given to another, as after a forced detach.
func secondWriter(view cluster.Volume, user string) (api.Finding, bool) {
	i := slices.IndexFunc(view.Nodes, func(other cluster.VolumeNode) bool { return isAttachedTo(view.Chain, other.Name, other.Node.Value) })
	if i < 0 {
		return api.Finding{}, false
	}
	owner := view.Nodes[i].Name
	f := newFinding(diagnose.VolumeAttachedElsewhere, user, view.Now,
		fmt.Sprintf("volume %s is attached to node %s, but node %s still uses it. Two writers corrupt it.", view.VolumeName, owner, user))
	f.SafeSteps = []string{fmt.Sprintf("Stop what holds it on %s at once, and the pod on %s. Check the data before either starts again.", user, owner)}
	return f, true
}

func (j Judge) withHolderSteps(f api.Finding, view cluster.Volume, holder Holder) api.Finding {
	switch holder.Verdict {
	case api.Released:
		f.Message += fmt.Sprintf(" Node %s has released it, so the detach is safe.", holder.Node)
	case api.InUse:
		f.Message += fmt.Sprintf(" It is in use on %s, so force no detach.", holder.Node)
	default:
		if f.Reason != diagnose.VolumeNotAttached {
			f.Message += fmt.Sprintf(" It is not known whether %s still uses it, so force no detach.", holder.Node)
		}
	}
	if view.Attacher != nil {
		evidence := f.Evidence
		j.blameAttacher(&f, *view.Attacher)
		f.Evidence = evidence // The report has the attacher in full.
	} else {
		f.SafeSteps = spellOut(f.SafeSteps, diagnose.StepAttacher, stepControllerManager)
	}
	if holder.State == Deleted {
		f.SafeSteps = spellOut(f.SafeSteps, diagnose.StepFindHolder)
	}
	f.SafeSteps = spellOut(f.SafeSteps, diagnose.StepFindHolder, j.describeNode(holder.Node))
	m := machineBehind(view, holder.Node)
	if m.outOfService != nil && !m.isSilent() {
		f.SafeSteps = slices.Insert(f.SafeSteps, 0, j.mendTaint(m))
	}
	f.SafeSteps = append(m.revive(), f.SafeSteps...)
	return f
}
