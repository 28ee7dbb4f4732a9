package judge

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

func attachmentOf(object *storagev1.VolumeAttachment, node cluster.Object[corev1.Node]) Attachment {
	progress := objects.StateOf(object)
	nodeState, _ := stateOf(node)
	volume := orZero(object.Spec.Source.PersistentVolumeName)
	if volume == "" {
		volume = inlineVolume
	}
	return Attachment{
		Name: object.Name, Volume: volume, Driver: object.Spec.Attacher, Node: object.Spec.NodeName, NodeState: nodeState,
		State: attachWord(progress.State), Created: utc(object.CreationTimestamp.Time), Since: utc(progress.Since), Error: progress.Error,
		Finalizers: append([]string{}, object.Finalizers...),
	}
}

// inlineVolume stands for the name of a volume that a pod's own spec defines.
const inlineVolume = "(inline)"

func attachWord(progress facts.AttachState) string {
	switch progress {
	case facts.AttachUntouched:
		return "untouched"
	case facts.AttachInProgress:
		return "attaching"
	case facts.AttachFailed:
		return "attach failed"
	case facts.Detaching:
		return "detaching"
	default:
		return "attached"
	}
}

// sentence is for a finding's evidence.
func sentence(a Attachment) string {
	text := fmt.Sprintf("VolumeAttachment %s, to node %s (%s): %s since %s", a.Name, a.Node, a.NodeState, a.State, stamp(a.Since))
	if len(a.Finalizers) > 0 {
		text += ", with the finalizer " + strings.Join(a.Finalizers, " and ")
	}
	if a.Error != "" {
		return text + ". Error: " + a.Error
	}
	return text + "."
}

// attachmentFinding reports false for one that is attached to a node that is not known to be down.
func attachmentFinding(object *storagev1.VolumeAttachment, node cluster.Object[corev1.Node]) (api.Finding, bool) {
	a := attachmentOf(object, node)
	volume := facts.BoundVolume{Name: a.Volume, Driver: a.Driver, Attachment: objects.StateOf(object)}
	volume.Attachment.Name = a.Name
	f, ok := diagnose.Unfinished(volume, a.Node+which(a.NodeState))
	if ok {
		return api.NewFinding(f, a.Node), true
	}
	return onDownNode(a.Volume, a.Node, node)
}

func onDownNode(volume, name string, node cluster.Object[corev1.Node]) (api.Finding, bool) {
	nodeState, since := stateOf(node)
	message := fmt.Sprintf("volume %s is attached to node %s%s. That does not show that the node has stopped writing.", volume, name, which(nodeState))
	return newFinding(diagnose.VolumeAttachedElsewhere, name, since, message), nodeState.IsDown()
}
