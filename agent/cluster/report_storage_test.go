package cluster

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func survey(change func(*Storage)) []string {
	view := Storage{Basis: Basis{Now: now}, Nodes: all(newNode("up", "eu-1b", corev1.ConditionTrue), newNode("down", "eu-1b", corev1.ConditionFalse))}
	change(&view)
	return textOf(view.Report().Findings)
}

func TestStuckAttachments(t *testing.T) {
	of := func(attachments ...storagev1.VolumeAttachment) []string {
		return survey(func(s *Storage) { s.Attachments = all(attachments...) })
	}
	wantText(t, "a normal day", of(newAttachment("up", 14*time.Minute, false), newAttachment("up", time.Hour, true)))
	wantText(t, "unmoved", of(newAttachment("up", 15*time.Minute, false), newAttachment("up", time.Hour, false)), "VolumeNotAttached: ", "1 more attachment of disk.csi")
	wantText(t, "NotReady", of(newAttachment("down", time.Minute, true)), "VolumeAttachedElsewhere: ", "which is NotReady", "sleuth volume pv/pv-1")
	wantText(t, "no Node", of(newAttachment("gone", time.Minute, true)), "whose Node has been deleted")
	leaving := newAttachment("up", time.Hour, true)
	leaving.DeletionTimestamp = new(ago(time.Minute))
	wantText(t, "a fresh detach", of(leaving))
	leaving.DeletionTimestamp = new(ago(20 * time.Minute))
	wantText(t, "a stuck detach", of(leaving), "VolumeDetachStuck: ")

	wantText(t, "in-tree", survey(func(s *Storage) {
		s.Volumes = all(*unschedulable("").Chains["db"].Volume.Value)
		s.Nodes.Items[1].Status.VolumesAttached = []corev1.AttachedVolume{{Name: "kubernetes.io/aws-ebs/aws://eu-1a/vol-1"}}
	}), "volume pv-1 is attached to node down")
	migrated := survey(func(s *Storage) {
		s.Volumes, s.Attachments = all(*unschedulable("").Chains["db"].Volume.Value), all(newAttachment("down", time.Hour, true))
		s.Nodes.Items[1].Status.VolumesAttached = []corev1.AttachedVolume{{Name: "kubernetes.io/csi/ebs.csi.aws.com^vol-1"}, {Name: "kubernetes.io/iscsi/other"}}
	})
	if told := strings.Count(strings.Join(migrated, " "), "VolumeAttachedElsewhere: "); told != 1 {
		t.Errorf("a migrated volume is told of %d times: %q", told, migrated)
	}
}

func TestZonalRisks(t *testing.T) {
	stranded := unschedulable("")
	class := *stranded.Chains["db"].Class.Value
	wantText(t, "nothing shows it to be zonal", survey(func(s *Storage) { s.Classes = all(class) }))
	wantText(t, "by its volumes", survey(func(s *Storage) {
		s.Classes, s.Volumes, s.Pending = all(class), all(*stranded.Chains["db"].Volume.Value), all(*stranded.Pod, *stranded.Pod)
	}), "cannot be scheduled", "holds up 1 more pod.", "At risk: StorageClass gp2")
	class.Provisioner = "disk.csi.azure.com"
	wantText(t, "Azure, in no zone", survey(func(s *Storage) {
		s.Classes, s.Nodes = all(class), all(newNode("up", "0", corev1.ConditionTrue))
	}))
	class.Parameters = map[string]string{"skuName": "Premium_ZRS"}
	wantText(t, "Azure, zone-redundant", survey(func(s *Storage) { s.Classes = all(class) }))
	class.Parameters = nil
	for _, class.Provisioner = range []string{"ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com", "pd.csi.storage.gke.io", "disk.csi.azure.com", "csi.scaleway.com"} {
		wantText(t, class.Provisioner, survey(func(s *Storage) { s.Classes = all(class) }), "At risk: StorageClass gp2")
	}
	class.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
	wantText(t, "it waits", survey(func(s *Storage) { s.Classes = all(class) }))
}

func TestAttacherRisks(t *testing.T) {
	of := func(a Attacher, budgets ...policyv1.PodDisruptionBudget) []string {
		a.Budgets = all(budgets...)
		for i := range a.Pods.Items {
			a.Pods.Items[i].Labels = map[string]string{"app": "ctl"}
		}
		return survey(func(s *Storage) { s.Attachers = []Attacher{a} })
	}
	budget := func(app string) policyv1.PodDisruptionBudget {
		return policyv1.PodDisruptionBudget{Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}}
	}
	wantText(t, "well run", of(newAttacher(20*time.Second, 2), budget("ctl")))
	wantText(t, "run by the cloud", of(newAttacher(time.Second, 0)))
	wantText(t, "one replica", of(newAttacher(time.Second, 1), budget("ctl")), "a single replica", "!no disruption budget")
	wantText(t, "another's budget", of(newAttacher(time.Second, 2), budget("web")), "no disruption budget", "!a single replica")
	wantText(t, "scaled to nothing", of(newAttacher(time.Hour, 0)), "is not working", "no pod of it runs", "get deployments")
	wantText(t, "a second replica would let a detach through", of(newAttacher(time.Hour, 1)), "a single replica", "!two replicas")
}
