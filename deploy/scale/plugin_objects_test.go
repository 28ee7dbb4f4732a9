//go:build root && scale

package scale

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// newRealisticPod is as large as a small StatefulSet's. Its claim has the pod's name.
func newRealisticPod(name, node string) *corev1.Pod {
	pod := newPod(name, node, name)
	pod.Labels["controller-revision-hash"], pod.Labels["statefulset.kubernetes.io/pod-name"] = name+"-7c9f8d6b54", name
	pod.Annotations = map[string]string{"prometheus.io/scrape": "true", "checksum/config": fmt.Sprintf("%064x", len(name))}
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: name, UID: "0a1b2c3d-0a1b-2c3d-4e5f-0a1b2c3d4e5f", Controller: new(true)}}
	app := &pod.Spec.Containers[0]
	app.Resources.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi")}
	app.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromInt32(8080)}}}
	for i := range 10 {
		app.Env = append(app.Env, corev1.EnvVar{Name: "SETTING_" + strconv.Itoa(i), Value: "https://service.clients.svc.invalid/" + name})
	}
	return pod
}

// addRunningPods gives each a claim, a volume, an attachment and an Event. The first pod goes through the apiserver, and the others are
// copies of it that go straight into etcd, which takes seconds where the API would take a quarter of an hour.
func (c *fleet) addRunningPods(t *testing.T) {
	t.Helper()
	const podsAtOnce = 25 // etcd takes 128 writes in a transaction.
	ctx, began, first := t.Context(), time.Now(), newRealisticPod("steady-0", c.nodes[0].name)
	must(t, c.runPod(ctx, first))
	etcd := &http.Client{Transport: &http.Transport{DialContext: c.Control.Dial}}
	for from := 1; from < *pods; from += podsAtOnce {
		stored := map[string]object{}
		for i := from; i < min(from+podsAtOnce, *pods); i++ {
			pod := first.DeepCopy()
			pod.Name, pod.Spec.NodeName = "steady-"+strconv.Itoa(i), c.nodes[i%len(c.nodes)].name
			pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = pod.Name
			maps.Copy(stored, objectsOf(pod))
		}
		must(t, putInEtcd(ctx, etcd, stored))
	}
	must(t, lab.Await(ctx, func(ctx context.Context) error {
		var last corev1.Pod
		return c.admin.Get().Namespace(tenants).Resource("pods").Name("steady-"+strconv.Itoa(*pods-1)).Param("resourceVersion", "0").Do(ctx).Into(&last)
	}))
	t.Logf("stored %d pods of %d bytes in %.0f s", *pods, first.Size(), time.Since(began).Seconds())
}

// objectsOf gives the pod and those that go with it, by their keys in etcd.
func objectsOf(pod *corev1.Pod) map[string]object {
	pod.TypeMeta, pod.UID, pod.ResourceVersion = cluster.CoreType("Pod"), uuid.NewUUID(), ""
	volume, claim := newVolumeAndClaim(pod.Name)
	volume.TypeMeta, volume.Status.Phase = cluster.CoreType("PersistentVolume"), corev1.VolumeBound
	claim.TypeMeta, claim.Status.Phase = cluster.CoreType("PersistentVolumeClaim"), corev1.ClaimBound
	attachment := newAttachment(pod)
	attachment.Status.Attached = true
	event := &corev1.Event{
		TypeMeta: cluster.CoreType("Event"), ObjectMeta: metav1.ObjectMeta{Namespace: tenants, Name: pod.Name},
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: tenants, Name: pod.Name, UID: pod.UID}, Source: corev1.EventSource{Component: "kubelet"},
		Type: corev1.EventTypeNormal, Reason: "Started", Message: "Started container app", LastTimestamp: metav1.Now(),
	}
	byKey := map[string]object{}
	for resource, o := range map[string]object{"pods": pod, "persistentvolumes": volume, "persistentvolumeclaims": claim, "volumeattachments": attachment, "events": event} {
		o.SetUID(cmp.Or(o.GetUID(), uuid.NewUUID()))
		o.SetCreationTimestamp(pod.CreationTimestamp)
		byKey[path.Join("/registry", resource, o.GetNamespace(), o.GetName())] = o
	}
	return byKey
}

// putInEtcd uses etcd's JSON gateway.
func putInEtcd(ctx context.Context, etcd *http.Client, byKey map[string]object) error {
	type put struct {
		Key   []byte `json:"key"`
		Value []byte `json:"value"`
	}
	type operation struct {
		Put put `json:"requestPut"`
	}
	var transaction struct {
		Success []operation `json:"success"`
	}
	for key, o := range byKey {
		value, err := runtime.Encode(protobuf.NewSerializer(nil, nil), o)
		if err != nil {
			return err
		}
		transaction.Success = append(transaction.Success, operation{put{[]byte(key), value}})
	}
	body, err := json.Marshal(transaction)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+cluster.EtcdAddress+"/v3/kv/txn", bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := etcd.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("etcd: %s: %s", response.Status, answer)
	}
	return err
}

func newAttachment(pod *corev1.Pod) *storagev1.VolumeAttachment {
	volume, _ := newVolumeAndClaim(pod.Name)
	return &storagev1.VolumeAttachment{
		TypeMeta:   metav1.TypeMeta{APIVersion: "storage.k8s.io/v1", Kind: "VolumeAttachment"},
		ObjectMeta: metav1.ObjectMeta{Name: objects.AttachmentName(volume.Spec.CSI, pod.Spec.NodeName)},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: volume.Spec.CSI.Driver, NodeName: pod.Spec.NodeName, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume.Name}},
	}
}

func (c *fleet) addAttachment(ctx context.Context, pod *corev1.Pod) error {
	content, err := json.Marshal(newAttachment(pod))
	if err != nil {
		return err
	}
	return c.admin.Post().AbsPath(cluster.AttachmentsPath).SetHeader("Content-Type", "application/json").Body(content).Do(ctx).Error()
}
