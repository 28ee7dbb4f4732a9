//go:build root && scale

package scale

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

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

func (c *fleet) addRunningPods(t *testing.T) {
	t.Helper()
	ctx, began := t.Context(), time.Now()
	must(t, each(*pods, func(i int) error {
		pod := newRealisticPod(fmt.Sprint("steady-", i), c.nodes[i%len(c.nodes)].name)
		if err := c.create(ctx, "pods", pod); err != nil {
			return err
		}
		if err := c.markRunning(ctx, pod); err != nil || !*withVolumes {
			return err
		}
		return c.addVolumeOf(ctx, pod)
	}))
	t.Logf("created %d pods in %.0f s", *pods, time.Since(began).Seconds())
}

// addVolumeOf writes no status, since nothing reads that of a healthy pod's volume. The objects only make the lists long.
func (c *fleet) addVolumeOf(ctx context.Context, pod *corev1.Pod) error {
	volume, claim := newVolumeAndClaim(pod.Name)
	attachment := &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: objects.AttachmentName(volume.Spec.CSI, pod.Spec.NodeName)},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: volume.Spec.CSI.Driver, NodeName: pod.Spec.NodeName, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume.Name}},
	}
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: tenants, Name: pod.Name}, InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: tenants, Name: pod.Name, UID: pod.UID},
		Type: corev1.EventTypeNormal, Reason: "Started", Message: "Started container app", LastTimestamp: metav1.Now(), Source: corev1.EventSource{Component: "kubelet"},
	}
	return errors.Join(c.create(ctx, "persistentvolumes", volume), c.create(ctx, "persistentvolumeclaims", claim), c.create(ctx, "events", event),
		lab.Await(ctx, func(ctx context.Context) error {
			content, err := json.Marshal(attachment)
			if err == nil {
				err = c.admin.Post().AbsPath(cluster.AttachmentsPath).SetHeader("Content-Type", "application/json").Body(content).Do(ctx).Error()
			}
			if apierrors.IsAlreadyExists(err) {
				return nil
			}
			return err
		}))
}
