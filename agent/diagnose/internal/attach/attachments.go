package attach

import (
	"fmt"
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// attachCause finds the pod's first volume whose attachment is in one of the states. The caller fills in Because and Next.
func attachCause(v *rule.View, pod *rule.WaitingPod, states ...facts.AttachState) (facts.BoundVolume, rule.WaitCause, bool) {
	for _, volume := range pod.Bound(v) {
		attachment := volume.Attachment
		// The kubelet tries to mount only what is attached, and may know it before the agent does.
		mounting := slices.ContainsFunc(pod.Series, func(s facts.Series) bool {
			return s.Kind == facts.MountFailed && s.Volume == volume.Name && v.IsLive(s) && s.Step != rule.WaitForAttach
		})
		if slices.Contains(states, attachment.State) && !mounting {
			b := rule.WaitCause{
				Subject:   volume.Driver,
				Volumes:   []string{volume.Name},
				Objects:   attachmentObjects(attachment),
				Since:     rule.Latest(pod.Since, attachment.Since),
				Tentative: attachment.Stale,
				Evidence:  attachment.Error,
			}
			// A new attacher or controller may be taking over, and a single failure is often mended by the retry.
			if b.Confirmed = b.Since; attachment.Failed.Sub(attachment.Since) >= rule.PlainDelay {
				b.Confirmed = v.Now
			}
			return volume, b, true
		}
	}
	return facts.BoundVolume{}, rule.WaitCause{}, false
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

// notItsNode says that the pod's node is not at fault. A report on one volume names it, since "this node" could there mean the holder.
func notItsNode(v *rule.View, pod *rule.WaitingPod) string {
	if v.Cluster != nil && v.Cluster.Scope == facts.OneVolume {
		return fmt.Sprintf("Node %s, where it waits, is not at fault.", v.Cluster.NodeOf(pod.UID))
	}
	return "This node is not at fault."
}
