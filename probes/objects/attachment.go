package objects

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// AttachmentName is that of the volume's VolumeAttachment to a node, whether or not it exists.
func AttachmentName(csi *corev1.CSIPersistentVolumeSource, node string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(csi.VolumeHandle+csi.Driver+node)))
}

// StateOf says how far a VolumeAttachment has come. object is nil if there is none.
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
		attachment.Error, attachment.Failed = quote.Clean(failure.Message), failure.Time.Time
	}
	return attachment
}
