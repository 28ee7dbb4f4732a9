package cluster

import (
	"fmt"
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

func TestAVolumeOfAnyKindOnANodeThatIsDown(t *testing.T) {
	inline := func(driver string) storagev1.VolumeAttachment {
		a := newAttachment("down", time.Hour, true)
		a.Name, a.Spec.Attacher, a.Spec.Source.PersistentVolumeName = "csi-"+driver, driver, nil
		return a
	}
	wantText(t, "inline", survey(func(s *Storage) {
		stopped := newAttacher(time.Hour, 0)
		s.Attachments, s.Attachers = all(inline("other.csi"), inline("disk.csi")), []Attacher{stopped}
	}), "volume (inline) is attached to node down", "The attacher of disk.csi is not working", "Node down still runs", "!pv/")

	wantText(t, "two in-tree", survey(func(s *Storage) {
		for _, id := range []string{"1", "2"} {
			volume := *unschedulable("").Chains["db"].Volume.Value
			volume.Name, volume.Spec.AWSElasticBlockStore.VolumeID = "pv-"+id, "vol-"+id
			status := &s.Nodes.Items[1].Status
			s.Volumes.Items, status.VolumesAttached = append(s.Volumes.Items, volume), append(status.VolumesAttached, corev1.AttachedVolume{Name: corev1.UniqueVolumeName("kubernetes.io/aws-ebs/vol-" + id)})
		}
	}), "volume pv-1 is attached to node down", "The same goes for pv-2.", "sleuth volume pv/pv-1", "kube-controller-manager")
}

// BenchmarkStorageReport is a large cluster in which a tenth of the pods wait, and some have no node.
func BenchmarkStorageReport(b *testing.B) {
	view := Storage{Basis: Basis{Now: now}, Nodes: all[corev1.Node]()}
	for i := range 1000 {
		view.Nodes.Items = append(view.Nodes.Items, newNode(fmt.Sprint("n", i), fmt.Sprint("eu-", i%3), corev1.ConditionTrue))
	}
	for i := range 20000 {
		name, node := fmt.Sprint("db-", i), fmt.Sprint("n", i%1000)
		volume, attachment, pod := newChain().Volume.Value, newAttachment(node, time.Hour, i%10 != 0), newPod(name, node)
		volume.Name, volume.Spec.ClaimRef.Name, volume.Labels = name, name, map[string]string{corev1.LabelTopologyZone: "eu-9"}
		attachment.Name, attachment.Spec.Source.PersistentVolumeName, pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = name, &name, name
		view.Volumes.Items, view.Attachments.Items = append(view.Volumes.Items, *volume), append(view.Attachments.Items, attachment)
		if i%100 == 0 {
			pod.Spec.NodeName, pod.Status = "", unschedulable("volume node affinity conflict").Pod.Status
		}
		if i%10 == 0 {
			view.Pending.Items = append(view.Pending.Items, pod)
		}
	}
	for b.Loop() {
		view.Report()
	}
}
