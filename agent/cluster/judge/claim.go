package judge

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// unboundClaim explains a claim that is missing, being deleted, or not bound though it should be.
// One that waits for its first consumer is not what keeps that pod from being scheduled.
func (j Judge) unboundClaim(pod *corev1.Pod, chain cluster.Chain) (api.Finding, bool) {
	var problem string
	since, refused := pod.CreationTimestamp.Time, refusal(pod)
	switch claim := chain.Claim.Value; {
	case chain.Claim.Missing():
		problem = "does not exist"
	case claim == nil:
	case claim.DeletionTimestamp != nil:
		problem, since = "is being deleted", latest(since, claim.DeletionTimestamp.Time)
	case claim.Status.Phase == corev1.ClaimBound:
	case pod.Spec.NodeName != "", claim.Status.Phase == corev1.ClaimLost, objects.BindsImmediately(chain.Class.Value),
		claim.Annotations["volume.kubernetes.io/selected-node"] != "",
		chain.Class.Value == nil && refused != nil && strings.Contains(refused.Message, "unbound immediate"):
		problem = "is " + string(claim.Status.Phase) + ", not Bound"
	}
	f := newFinding(diagnose.VolumeClaimNotReady, pod.Spec.NodeName, since, fmt.Sprintf("pod %s waits because its claim %s %s.", nameOf(pod), chain.ClaimName, problem))
	f.Pods = []string{nameOf(pod)}
	if !chain.Claim.Missing() {
		next := step("Read the claim's Events", j.kubectl("describe", "pvc", chain.ClaimName, "--namespace", chain.Namespace))
		f.SafeSteps = diagnose.Safe(diagnose.Finding{Reason: f.Reason, Next: next}.Steps())
	}
	return f, problem != ""
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// deletionOf says what becomes of the data when the volume's last object is deleted.
func deletionOf(chain cluster.Chain) (destroys bool, sentence string) {
	volume := chain.Volume.Value
	policy, storage := volume.Spec.PersistentVolumeReclaimPolicy, "the storage system"
	if id := chain.Facts().ID; id != "" {
		storage += ", as " + id
	}
	released := volume.Status.Phase == corev1.VolumeReleased || volume.Status.Phase == corev1.VolumeFailed
	switch destroys = policy == corev1.PersistentVolumeReclaimDelete || policy == corev1.PersistentVolumeReclaimRecycle; {
	case destroys && released:
		return true, fmt.Sprintf("Deleting this PersistentVolume can destroy the data: its claim is gone and its reclaim policy is %s, so Kubernetes is already trying to.", policy)
	case destroys:
		return true, fmt.Sprintf("Deleting its claim destroys the data: the reclaim policy is %s.", policy)
	case released:
		return false, fmt.Sprintf("Deleting this PersistentVolume does not destroy the data: its reclaim policy is %s. The data stays in %s, and nothing in the cluster will then point to it.", policy, storage)
	default:
		return false, fmt.Sprintf("Deleting its claim keeps the data: the reclaim policy is %s.", policy)
	}
}

func (j Judge) retain(volume string) string {
	return step("Keep the data, whatever is deleted", j.kubectl("patch", "pv", volume, "--patch", `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`))
}
