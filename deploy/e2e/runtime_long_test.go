//go:build root && long

package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// It stays frozen until the kubelet blames PLEG too, which must remain a symptom.
func TestFrozenRuntime(t *testing.T) {
	const reason = "ContainerRuntimeUnavailable"
	n, ctx := newNode(t, current, "frozen"), t.Context()
	undo, err := fault.FreezeContainerd(n.Worker)
	must(t, err)
	began := time.Now()
	n.awaitEarlyEvent(reason, began, `"containerd" (pid `, "SIGSTOP")
	n.awaitRaised(reason, began, "does not answer")
	await(t, func(ctx context.Context) error {
		ready, err := n.Condition(ctx, corev1.NodeReady)
		return errors.Join(err, mentions(ready.Message, "PLEG is not healthy"))
	})

	must(t, undo(ctx))
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
	n.wantEvents(n.oneEpisode(reason)...)
}

func TestPLEGUnhealthy(t *testing.T) {
	const reason = "PLEGUnhealthy"
	n, ctx := newNode(t, current, "pleg"), t.Context()
	undo, err := fault.FailRelists(ctx, n.Worker)
	must(t, err)
	n.awaitRaised(reason, time.Now(), "has not been able to list", "503")

	must(t, undo(ctx))
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
	n.wantEvents(n.oneEpisode(reason)...)
}

func TestCgroupDriverRefused(t *testing.T) {
	const reason = "CgroupDriverMismatch"
	n, ctx := newNode(t, current, "drivers"), t.Context()
	undo, err := fault.SwitchCgroupDriver(n.Worker)
	must(t, err)
	must(t, n.cluster.Create(ctx, n.Pod("web", corev1.VolumeSource{})))
	n.awaitRaised(reason, time.Now(), "refuses new sandboxes", "drivers/web", "expected cgroupsPath")

	must(t, undo(ctx))
	n.awaitCleared(reason, time.Now())
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "web"))
	n.wantHistory(reason)
	n.wantEvents(n.oneEpisode(reason, "web")...)
}

func TestContainerRuntimeUnavailable(t *testing.T) {
	const reason = "ContainerRuntimeUnavailable"
	n, ctx := newNode(t, current, "noruntime"), t.Context()
	n.startOnDisk("leaving")

	// The near miss: a restart.
	undo, err := fault.StopContainerd(n.Worker)
	must(t, err)
	must(t, undo(ctx))
	n.wantOnlyCanaries("canary")

	undo, err = fault.StopContainerd(n.Worker)
	must(t, err)
	began := time.Now()
	settings, volume := n.ConfigMap("settings")
	must(t, n.cluster.Create(ctx, settings, n.Pod("arriving", volume)))
	n.deletePods("leaving")
	n.awaitRaised(reason, began, "nothing listens on /run/containerd/containerd.sock", "noruntime/arriving", "noruntime/leaving")
	must(t, mentions(said(n.awaitEvent("Pod/leaving", string(reason))), "this pod stays Terminating"))

	must(t, undo(ctx))
	n.awaitCleared(reason, time.Now())
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "arriving"))
	must(t, n.cluster.AwaitGone(ctx, n.Name, "leaving"))
	n.wantHistory(reason)
	n.wantEvents(append(n.oneEpisode(reason, "arriving", "leaving"), "Pod/canary VolumeSourceMissing")...)
}

func TestNetworkPluginNotReady(t *testing.T) {
	const reason = "NetworkPluginNotReady"
	n, ctx := newNode(t, current, "nocni"), t.Context()
	undo, err := fault.RemoveCNIConfig(ctx, n.Worker)
	must(t, err)
	began := time.Now()
	n.awaitStatus(diagnose.Condition(corev1.NodeReady), corev1.ConditionFalse)
	onHost := n.Pod("on-host", corev1.VolumeSource{})
	onHost.Spec.HostNetwork = true
	must(t, n.cluster.Create(ctx, n.Pod("web", corev1.VolumeSource{}), onHost))

	n.awaitRaised(reason, began, "That holds up pod nocni/web.", "cni plugin not initialized")
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "on-host"))
	n.killAgent(reason)

	must(t, undo(ctx))
	n.awaitCleared(reason, time.Now())
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "web"))
	n.wantHistory(reason)
	n.wantEvents(n.oneEpisode(reason, "web")...)
}
