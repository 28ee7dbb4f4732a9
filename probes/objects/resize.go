package objects

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// ResizeOf says how far a claim's expansion has come. It goes by the conditions, which every version sets.
func ResizeOf(claim *corev1.PersistentVolumeClaim) facts.Resize {
	wanted, has := claim.Spec.Resources.Requests.Storage(), claim.Status.Capacity.Storage()
	if claim.Status.Phase != corev1.ClaimBound || has.IsZero() || wanted.Cmp(*has) <= 0 {
		return facts.Resize{}
	}
	resize := facts.Resize{Step: facts.ResizeUntouched, Wanted: wanted.String(), Has: has.String(), Since: specChanged(claim)}
	for _, condition := range claim.Status.Conditions {
		step := facts.ResizeAtController
		switch condition.Type {
		case corev1.PersistentVolumeClaimResizing:
		case corev1.PersistentVolumeClaimControllerResizeError:
			resize.Error = quote.Clean(condition.Message)
		case corev1.PersistentVolumeClaimFileSystemResizePending:
			step = facts.ResizeAtNode
		case corev1.PersistentVolumeClaimNodeResizeError:
			step, resize.Error = facts.ResizeAtNode, quote.Clean(condition.Message)
		default:
			continue
		}
		if began := condition.LastTransitionTime.Time; step > resize.Step || (step == resize.Step && began.Before(resize.Since)) {
			resize.Step, resize.Since = step, began
		}
	}
	return resize
}

// specChanged is the last time that anything but the claim's status was written. It is zero before Kubernetes 1.18.
func specChanged(claim *corev1.PersistentVolumeClaim) (last time.Time) {
	for _, write := range claim.ManagedFields {
		if write.Subresource == "" && write.Time != nil && write.Time.After(last) {
			last = write.Time.Time
		}
	}
	return last
}
