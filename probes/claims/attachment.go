package claims

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const (
	// overdue is how late a refresh may be before what it would replace is stale.
	overdue      = 15 * time.Second
	confirmAfter = 8 * time.Second
)

func (l *look) attachment(pod facts.Pod, volume *corev1.PersistentVolume) facts.Attachment {
	csi := volume.Spec.CSI
	if csi == nil {
		// An in-tree volume has no VolumeAttachment, so only the controller's word is left.
		if !AttachesInTree(volume) {
			return facts.Attachment{}
		}
		held, _ := l.heldElsewhere(pod, volume.Name)
		return held
	}
	switch required, known := l.attachRequired(csi.Driver); {
	case !known:
		return facts.Attachment{}
	case !required:
		return facts.Attachment{State: facts.AttachNotNeeded}
	}

	name := AttachmentName(csi, l.node)
	address := at(storageAPI + "volumeattachments/" + name)
	var attachment facts.Attachment
	var object *storagev1.VolumeAttachment
	var read time.Time
	// isGlimpse says that the state was seen only as it began, which does not show that it lasts.
	var isGlimpse bool
	see := func(freshAfter time.Time) {
		object, read = get[storagev1.VolumeAttachment](l, address, freshAfter)
		if attachment = StateOf(object); object == nil {
			attachment.Since = l.answers[address.String()].vanished
		}
		isGlimpse = read.Sub(attachment.Since) < confirmAfter && attachment.State != facts.Attached
	}
	switch see(pod.Admitted); {
	case isGlimpse:
		see(l.now.Add(-confirmAfter))
	case attachment.State != facts.Attached:
		see(l.now.Add(-l.refresh(pod)))
	}
	if read.Before(pod.Admitted) {
		return facts.Attachment{}
	}
	if object == nil {
		held, known := l.heldElsewhere(pod, volume.Name)
		if !known {
			return facts.Attachment{}
		}
		attachment.State, attachment.Error = cmp.Or(held.State, attachment.State), held.Error
	}
	attachment.Name, attachment.Stale = name, isGlimpse || l.now.Sub(read) > l.refresh(pod)+overdue
	return attachment
}

// AttachesInTree reports whether the volume is of a built-in kind that is attached before it is mounted.
func AttachesInTree(volume *corev1.PersistentVolume) bool {
	source := volume.Spec.PersistentVolumeSource
	return source.CSI == nil && (idOf(source) != "" || source.ISCSI != nil || source.FC != nil)
}

func (l *look) attachRequired(driver string) (required, known bool) {
	freshAfter := l.now.Add(-settledFor)
	object, read := get[storagev1.CSIDriver](l, at(storageAPI+"csidrivers/"+driver), freshAfter)
	if object == nil && !read.IsZero() { // Kubernetes 1.17 has only the beta, with the same field.
		object, read = get[storagev1.CSIDriver](l, at("/apis/storage.k8s.io/v1beta1/csidrivers/"+driver), freshAfter)
	}
	return object == nil || object.Spec.AttachRequired == nil || *object.Spec.AttachRequired, !read.IsZero()
}

// AttachmentName is that of the volume's VolumeAttachment to a node, whether or not it exists.
func AttachmentName(csi *corev1.CSIPersistentVolumeSource, node string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(csi.VolumeHandle+csi.Driver+node)))
}

// StateOf says how far a VolumeAttachment has come. It may be nil.
func StateOf(object *storagev1.VolumeAttachment) facts.Attachment {
	if object == nil {
		return facts.Attachment{State: facts.AttachNotRequested}
	}
	attachment := facts.Attachment{Since: object.CreationTimestamp.Time}
	failure := object.Status.AttachError
	switch {
	case object.DeletionTimestamp != nil:
		attachment.State, attachment.Since, failure = facts.Detaching, object.DeletionTimestamp.Time, object.Status.DetachError
	case object.Status.Attached:
		attachment.State, failure = facts.Attached, nil
	case failure != nil:
		attachment.State = facts.AttachFailed
	case slices.ContainsFunc(object.Finalizers, func(f string) bool { return strings.HasPrefix(f, "external-attacher/") }):
		attachment.State = facts.AttachInProgress
	default:
		attachment.State = facts.AttachUntouched
	}
	if failure != nil {
		attachment.Error = quote.Clean(failure.Message)
	}
	return attachment
}

// heldElsewhere reads the pod's Events, since another node's attachment cannot be
// found by name. The controller says it once, so one that is found is not sought again.
func (l *look) heldElsewhere(pod facts.Pod, volume string) (held facts.Attachment, known bool) {
	address := url.URL{
		Path:     coreAPI + "namespaces/" + pod.Namespace + "/events",
		RawQuery: url.Values{"fieldSelector": {"reason=FailedAttachVolume,involvedObject.uid=" + pod.UID}}.Encode(),
	}
	for _, freshAfter := range []time.Time{pod.Admitted, l.now.Add(-2 * l.refresh(pod))} {
		events, read := get[corev1.EventList](l, address, freshAfter)
		if known = !read.IsZero(); events == nil {
			break
		}
		for _, event := range events.Items {
			text, isMultiAttach := cutAnyPrefix(event.Message, "Multi-Attach error for volume ", "Waiting for detach for volume ")
			if !isMultiAttach || !strings.HasPrefix(text, `"`+volume+`"`) {
				continue
			}
			held = facts.Attachment{State: facts.HeldElsewhere, Error: quote.Clean(event.Message)}
			if strings.Contains(text, "already used by") {
				held.State = facts.SharedWithPod
			}
			return held, true
		}
	}
	return facts.Attachment{}, known
}

func cutAnyPrefix(text string, prefixes ...string) (string, bool) {
	for _, prefix := range prefixes {
		if rest, ok := strings.CutPrefix(text, prefix); ok {
			return rest, true
		}
	}
	return text, false
}
