package cluster

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestAClaimThatIsBeingProvisioned(t *testing.T) {
	begun := corev1.Event{Reason: "Provisioning", LastTimestamp: ago(2 * time.Second)}
	failed := corev1.Event{Reason: "ProvisioningFailed", Message: "quota of the cloud", LastTimestamp: ago(time.Second)}
	succeeded := corev1.Event{Reason: "ProvisioningSucceeded", LastTimestamp: ago(0)}
	for name, test := range map[string]struct {
		age    time.Duration
		events List[corev1.Event]
		want   []string
	}{
		"new":             {5 * time.Second, all[corev1.Event](), nil},
		"unanswered":      {20 * time.Second, all[corev1.Event](), []string{"the provisioner disk.csi of StorageClass gp2 has not answered"}},
		"Events not read": {time.Hour, List[corev1.Event]{}, []string{"it waits for the provisioner disk.csi", "!answered"}},
		"under way":       {40 * time.Second, all(begun), nil},
		"for too long":    {time.Hour, all(begun), []string{"has neither finished nor failed"}},
		"fails at once":   {3 * time.Second, all(begun, failed), []string{"gp2 fails", "quota of the cloud"}},
		"the retry works": {5 * time.Second, all(succeeded, begun, failed), nil},
	} {
		view, chain := unschedulable("pod has unbound immediate PersistentVolumeClaims"), newChain()
		chain.VolumeName, chain.Volume.Value, chain.Events, chain.Class.Value.Provisioner = "", nil, test.events, "disk.csi"
		chain.Claim.Value.Status.Phase, chain.Claim.Value.CreationTimestamp = corev1.ClaimPending, ago(test.age)
		chain.Claim.Value.Spec.StorageClassName, view.Chains["db"] = new("gp2"), chain
		wantText(t, name, textOf(view.Report().Findings), test.want...)
	}
}
