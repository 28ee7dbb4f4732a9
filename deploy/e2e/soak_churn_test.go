//go:build root && soak

package e2e

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/csi"
)

// podChurn keeps creating and deleting pods. They prefer a home node, and go elsewhere while it is cordoned or not Ready.
type podChurn struct {
	cluster *cluster.Cluster
	driver  *csi.Driver
	// The pods are in the namespace of the first home.
	homes []*cluster.Worker
	steps int
}

// describe gives a pod with the volume, and a ConfigMap and a Secret of its own.
func (c *podChurn) describe(name string, home *cluster.Worker, volume corev1.VolumeSource) (*corev1.Pod, []runtime.Object) {
	configMap, config := c.homes[0].ConfigMap(name)
	secret := &corev1.Secret{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: configMap.ObjectMeta}
	pod := c.homes[0].Pod(name, volume)
	spec := &pod.Spec
	for _, more := range []corev1.Volume{
		{Name: "config", VolumeSource: config},
		{Name: "secret", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name}}},
	} {
		spec.Volumes = append(spec.Volumes, more)
		spec.Containers[0].VolumeMounts = append(spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: more.Name, MountPath: "/" + more.Name})
	}
	spec.NodeName, spec.NodeSelector = "", map[string]string{c.driver.Name: "installed"}
	spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{
		{Weight: 100, Preference: cluster.Affinity(corev1.LabelHostname, home.Name).Required.NodeSelectorTerms[0]},
	}}}
	return pod, []runtime.Object{configMap, secret}
}

// admit lets the pods onto a worker, once it has their driver.
func (c *podChurn) admit(n *node) {
	n.t.Helper()
	must(n.t, c.driver.StartOn(n.t.Context(), n.Worker))
	_, err := c.cluster.Kubectl(n.t.Context(), "label", "node", n.Name, c.driver.Name+"=installed")
	must(n.t, err)
}

// startDatabases gives each home a StatefulSet, whose volume must be attached. n is the first home.
func (c *podChurn) startDatabases(n *node) {
	n.t.Helper()
	for i, home := range c.homes {
		name := fmt.Sprint("db", i)
		pod, objects := c.describe(name, home, n.claimFrom(c.driver, name, cluster.ClaimOptions{}))
		labels := map[string]string{"app": name}
		must(n.t, c.cluster.Create(n.t.Context(), append(objects, &appsv1.StatefulSet{
			TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "StatefulSet"}, ObjectMeta: pod.ObjectMeta,
			Spec: appsv1.StatefulSetSpec{
				ServiceName: name, Selector: &metav1.LabelSelector{MatchLabels: labels},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod.Spec},
			},
		})...))
		must(n.t, c.cluster.AwaitRunning(n.t.Context(), n.Name, name+"-0"))
	}
}

// step creates a pod with an inline CSI volume, and deletes an earlier one. Every third call also deletes a database's pod.
func (c *podChurn) step(ctx context.Context) error {
	const lifetime = 3
	pod, objects := c.describe(fmt.Sprint("job-", c.steps), c.homes[c.steps%len(c.homes)], c.driver.Inline())
	if err := c.cluster.Create(ctx, append(objects, pod)...); err != nil {
		return err
	}
	remove := []string{"delete", "pod", "--namespace", pod.Namespace, "--wait=false", "--ignore-not-found", fmt.Sprint("job-", c.steps-lifetime)}
	if c.steps%3 == 0 {
		remove = append(remove, fmt.Sprintf("db%d-0", c.steps/3%len(c.homes)))
	}
	c.steps++
	return lab.Await(ctx, func(ctx context.Context) error {
		_, err := c.cluster.Kubectl(ctx, remove...)
		return err
	})
}
