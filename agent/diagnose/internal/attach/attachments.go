package attach

import (
	"fmt"
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// attachBlockage starts the blockage of the pod's first volume whose attachment is in one of the states.
func attachBlockage(v *rule.View, pod *rule.WaitingPod, states ...facts.AttachState) (facts.BoundVolume, rule.Blockage, bool) {
	for _, volume := range pod.Bound(v) {
		attachment := volume.Attachment
		// The kubelet tries to mount only what is attached, and may know it before the agent does.
		mounting := slices.ContainsFunc(pod.Series, func(s facts.Series) bool {
			return s.Kind == facts.MountFailed && s.Volume == volume.Name && v.IsLive(s) && s.Step != rule.WaitForAttach
		})
		if slices.Contains(states, attachment.State) && !mounting {
			return volume, rule.Blockage{
				Shared:    volume.Driver,
				Volumes:   []string{volume.Name},
				Objects:   attachmentObjects(attachment),
				Since:     rule.Latest(pod.Since, attachment.Since),
				Tentative: attachment.Stale,
				Evidence:  attachment.Error,
			}, true
		}
	}
	return facts.BoundVolume{}, rule.Blockage{}, false
}

const notThisNode = " This node is not at fault."

// Unfinished is the finding for a volume's attachment to a node, whether or not a pod waits for it there.
// It reports false for one that is attached, or not known.
func Unfinished(volume facts.BoundVolume, node string) (rule.Finding, bool) {
	attachment := volume.Attachment
	f := rule.Finding{Subject: volume.Driver, Owner: rule.OwnerStorage, Since: attachment.Since, Evidence: attachment.Error}
	switch attachment.State {
	case facts.AttachNotRequested, facts.AttachUntouched, facts.AttachInProgress, facts.AttachFailed:
		f.Reason = "VolumeNotAttached"
		f.Summary = fmt.Sprintf("volume %s is not attached to node %s: %s", volume.Name, node, whyNotAttached(attachment))
	case facts.Detaching:
		f.Reason = "VolumeDetachStuck"
		f.Summary = fmt.Sprintf("volume %s is not yet detached from node %s: VolumeAttachment %s is being deleted, and has not gone.", volume.Name, node, attachment.Name)
	}
	return f, f.Reason != ""
}

func attachmentObjects(attachment facts.Attachment) (objects []facts.Object) {
	add := func(resource facts.Resource, name string) {
		if name != "" {
			objects = append(objects, facts.Object{Resource: resource, Name: name})
		}
	}
	if attachment.Holder.Node == "" && attachment.State != facts.AttachNotRequested {
		add(facts.VolumeAttachments, attachment.Name)
	}
	add(facts.VolumeAttachments, attachment.Holder.Attachment)
	add(facts.Nodes, attachment.Holder.Node)
	return objects
}
