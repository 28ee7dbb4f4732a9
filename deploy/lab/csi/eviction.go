package csi

import (
	"context"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// EvictAttacher stops the attacher, and creates what is left when a real one is evicted and cannot be rescheduled:
// the Deployment csi-controller, whose one pod cannot be scheduled, and a leader lease that no one renews.
func (d *Driver) EvictAttacher(ctx context.Context, namespace string) error {
	d.StopAttacher()
	labels := map[string]string{"app": "csi-controller"}
	return d.cluster.Create(ctx, &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "csi-controller"},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: corev1.PodSpec{
					NodeSelector: map[string]string{"lab.invalid/pool": "drained"},
					Containers:   []corev1.Container{{Name: "csi-attacher", Image: cluster.WorkloadImage, ImagePullPolicy: corev1.PullNever}},
				},
			},
		},
	}, &coordinationv1.Lease{
		TypeMeta:   metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "external-attacher-leader-" + strings.ReplaceAll(d.Name, ".", "-")},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new("csi-controller-6d4f8b7c9-x2k5q"), LeaseDurationSeconds: new(int32(15)), RenewTime: new(metav1.NowMicro()),
		},
	})
}
