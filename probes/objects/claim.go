package objects

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// ClaimsOf names the pod's claims, at less cost than Pod.
func ClaimsOf(pod *corev1.Pod) (claims []string) {
	for _, volume := range pod.Spec.Volumes {
		if claim := convertVolume(pod, volume).Claim; claim != "" && !slices.Contains(claims, claim) {
			claims = append(claims, claim)
		}
	}
	return claims
}

// ProvisioningOf takes the claim's Events, the newest first.
func ProvisioningOf(claim *corev1.PersistentVolumeClaim, events []corev1.Event, eventsRead bool) facts.Provisioning {
	if claim.Status.Phase == corev1.ClaimBound {
		return facts.Provisioning{}
	}
	out := facts.Provisioning{
		EventsRead:  eventsRead,
		Provisioner: quote.Clean(cmp.Or(claim.Annotations["volume.kubernetes.io/storage-provisioner"], claim.Annotations["volume.beta.kubernetes.io/storage-provisioner"])),
	}
	for _, event := range slices.Backward(events) {
		switch event.Reason {
		case "Provisioning":
			out.Begun = true
		case "ProvisioningSucceeded":
			out.Begun, out.Error = true, ""
		case "ProvisioningFailed":
			out.Error = quote.Clean(event.Message)
		case "VolumeMismatch", "FailedBinding", "ClaimMisbound":
			if event.Type == corev1.EventTypeWarning {
				out.Mismatch = quote.Clean(event.Message)
			}
		}
	}
	return out
}
