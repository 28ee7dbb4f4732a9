//go:build root && long

package e2e

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// awaitKubeletEvent waits until the kubelet's Events about a pod mention each of the parts.
func (n *node) awaitKubeletEvent(pod string, parts ...string) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		messages, err := n.cluster.Kubectl(ctx, "get", "events", "--namespace", n.Name,
			"--field-selector=source=kubelet,involvedObject.name="+pod, "--output=jsonpath={.items[*].message}")
		return errors.Join(err, mentions(messages, parts...))
	})
}

func TestTheLabsCNIFaultsHitOnlyTheirPodsAndCanBeUndone(t *testing.T) {
	n, ctx := newWorker(t, bare, "cni-faults"), t.Context()
	undoFailure, err := fault.FailCNI(ctx, n.Worker, fault.CNIAdd, `the "token" has expired`, "web")
	must(t, err)
	must(t, n.cluster.Create(ctx, n.Pod("web", corev1.VolumeSource{}), n.Pod("web-2", corev1.VolumeSource{})))
	n.awaitKubeletEvent("web", `failed (add): the "token" has expired`)
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "web-2"))

	undoExhaustion, err := fault.ExhaustPodIPs(ctx, n.Worker)
	must(t, err)
	must(t, undoFailure(ctx))
	n.awaitKubeletEvent("web", "no IP addresses available")
	must(t, undoExhaustion(ctx))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "web"))
}
