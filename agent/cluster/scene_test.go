package cluster

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
)

var now = time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)

func ago(d time.Duration) metav1.Time { return metav1.NewTime(now.Add(-d)) }

func all[T any](items ...T) List[T] { return List[T]{Items: items, Known: true} }

func newNode(name, zone string, ready corev1.ConditionStatus) corev1.Node {
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelTopologyZone: zone}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready, LastTransitionTime: ago(time.Hour)}}},
	}
}

func newPod(name, node string) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: uidOf(name, node), CreationTimestamp: ago(time.Minute)},
		Spec: corev1.PodSpec{NodeName: node, Volumes: []corev1.Volume{{
			Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "db"}},
		}}},
		Status: corev1.PodStatus{Phase: corev1.PodPending},
	}
}

// uidOf gives "uid" to the pod that most tests have.
func uidOf(name, node string) types.UID {
	if name == "db-0" {
		return "uid"
	}
	return types.UID(name + "-" + node)
}

func newAttachment(node string, age time.Duration, attached bool) storagev1.VolumeAttachment {
	return storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "csi-" + node, CreationTimestamp: ago(age)},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: "disk.csi", NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("pv-1")}},
		Status:     storagev1.VolumeAttachmentStatus{Attached: attached},
	}
}

const uniqueName = "kubernetes.io/csi/disk.csi^vol-1"

func newChain() Chain {
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv-1"}, Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound}}
	volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "disk.csi", VolumeHandle: "vol-1"}
	volume.Spec.PersistentVolumeReclaimPolicy, volume.Spec.StorageClassName = corev1.PersistentVolumeReclaimDelete, "gp2"
	volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: "db"}
	return Chain{
		Namespace: "shop", ClaimName: "db", VolumeName: "pv-1", Volume: known(volume), Attachments: all[storagev1.VolumeAttachment](),
		Claim: known(&corev1.PersistentVolumeClaim{Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound}}),
		Class: known(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "gp2"}}),
	}
}

func newAttacher(renewed time.Duration, replicas int) Attacher {
	a := Attacher{Driver: "disk.csi", Read: now, Pods: all[corev1.Pod](), Lease: known(&coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{
		HolderIdentity: new("ctl"), LeaseDurationSeconds: new(int32(15)), RenewTime: new(metav1.NewMicroTime(now.Add(-renewed))),
	}})}
	for range replicas {
		a.Pods.Items = append(a.Pods.Items, newPod("ctl", "a"))
	}
	return a
}

// released is a volume that is still attached to node a, which has let go of it.
func released() Volume {
	view := Volume{Basis: Basis{Now: now}, Chain: newChain(), Pods: all[corev1.Pod](), Attacher: new(newAttacher(time.Hour, 1))}
	view.Attachments = all(newAttachment("a", time.Hour, true))
	view.Nodes = []VolumeNode{{
		Name: "a", Node: known(new(newNode("a", "", corev1.ConditionTrue))), Asked: now, Answered: now,
		Hold: &api.Hold{Node: "a", Volume: "pv-1", Time: now, Verdict: api.Released, Devices: []string{"/dev/sdb"}},
	}}
	return view
}

// wantText takes a part that starts with "!" as one that must not be there.
func wantText(t *testing.T, name string, texts []string, parts ...string) {
	t.Helper()
	text := strings.Join(texts, "\n")
	if len(parts) == 0 && text != "" {
		t.Errorf("%s: want nothing, got: %s", name, text)
	}
	for _, part := range parts {
		if part, absent := strings.CutPrefix(part, "!"); strings.Contains(text, part) == absent {
			t.Errorf("%s: %q should be there: %t, in: %s", name, part, !absent, text)
		}
	}
}

func textOf(findings []api.Finding) (texts []string) {
	for _, f := range findings {
		texts = append(append(append(texts, string(f.Reason)+": "+f.Message), f.Evidence...), f.SafeSteps...)
	}
	return texts
}
