//go:build root && long

package e2e

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

func TestSandboxStartFailed(t *testing.T) {
	const reason = "SandboxStartFailed"
	n, ctx := newNode(t, current, "sandbox"), t.Context()

	class := &nodev1.RuntimeClass{TypeMeta: metav1.TypeMeta{APIVersion: "node.k8s.io/v1", Kind: "RuntimeClass"}, ObjectMeta: metav1.ObjectMeta{Name: "isolated"}, Handler: "kata"}
	if n.cluster.Release.Minor < 20 {
		class.APIVersion += "beta1"
	}
	must(t, n.cluster.Create(ctx, class))
	isolated, tuned := n.Pod("isolated", corev1.VolumeSource{}), n.Pod("tuned", corev1.VolumeSource{})
	isolated.Spec.RuntimeClassName = &class.Name
	tuned.Spec.SecurityContext = &corev1.PodSecurityContext{Sysctls: []corev1.Sysctl{{Name: "net.ipv4.ip_local_port_range", Value: "many"}}}
	began := time.Now()
	await(t, func(ctx context.Context) error { return n.cluster.Create(ctx, isolated) }) // The apiserver's cache may lack the class.
	must(t, n.cluster.Create(ctx, tuned))
	n.awaitPodTold("isolated", reason, began, "no handler kata", "own spec")
	n.awaitPodTold("tuned", reason, began, "ip_local_port_range cannot be set", "own spec")
	n.wantNoEventsOn(n.Name)
	n.deletePods("isolated", "tuned")

	image, err := fault.MissingImage(ctx, n.Worker)
	must(t, err)
	undo, err := fault.ReplacePauseImage(n.Worker, image)
	must(t, err)
	began = n.createPods("no-pause")
	n.awaitPodTold("no-pause", reason, began, "pause image "+image)
	n.awaitRaised(reason, began, "whole node", "crictl pull "+image)
	must(t, undo(ctx))
	n.awaitCleared(reason, time.Now())

	undo, err = fault.RemoveResolvConf(ctx, n.Worker)
	must(t, err)
	n.awaitPodTold("no-dns", reason, n.createPods("no-dns"), "/run/systemd/resolve/resolv.conf, does not exist")
	must(t, undo(ctx))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "no-dns"))
	n.wantHistory(reason)
}
