//go:build root && long

package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// blockAPod creates a pod during a shortage, sees it reported, ends the shortage, and sees the pod run and the finding end.
func (n *node) blockAPod(name, reason string, undo lab.Undo, parts ...string) {
	n.t.Helper()
	ctx, began := n.t.Context(), time.Now()
	must(n.t, n.cluster.Create(ctx, n.Pod(name, corev1.VolumeSource{})))
	n.awaitPodTold(name, reason, began, parts...)
	must(n.t, undo(ctx))
	must(n.t, n.cluster.AwaitRunning(ctx, n.Name, name))
	n.awaitEvent("Pod/"+name, "Resolved")
}

func TestNodeDiskFull(t *testing.T) {
	n, ctx := newNode(t, current, "disks"), t.Context()
	// This pod's own volume is full, so the kubelet fails to make its subPath for want of space.
	must(t, n.Script(ctx, "mkdir /run/own; mount -t tmpfs -o nr_inodes=1 tmpfs /run/own"))
	ownVolume := n.Pod("own-volume", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/run/own"}})
	ownVolume.Spec.Containers[0].VolumeMounts[0].SubPath = "new"
	must(t, n.cluster.Create(ctx, ownVolume))
	n.awaitKubeletEvent("own-volume", "subPath")

	undo, err := fault.UseUpInodes(ctx, n.Worker)
	must(t, err)
	n.blockAPod("no-inode", "NodeDiskFull", undo, "/run is out of inodes")

	undo, began := n.fillPodsDir()
	n.awaitRaised("NodeDiskFull", began, fault.PodsDir, "out of bytes (it has 4 MiB)", "2 pods")
	n.check("NodeDiskFull", fault.PodsDir)
	n.deletePods("no-config") // Its next attempt is two minutes away.
	must(t, undo(ctx))
	n.awaitCleared("NodeDiskFull", time.Now())
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "no-hosts"))
	n.wantNoOtherReason("NodeDiskFull", "own-volume")
	n.wantHistory("NodeDiskFull")
}

func TestNodeLimitReached(t *testing.T) {
	const reason = "NodeLimitReached"
	n, ctx := newNode(t, current, "limits"), t.Context()
	hog := n.podWith("hog", func(app *corev1.Container) {
		app.Command = []string{"/bin/busybox", "sh", "-c", "for i in $(/bin/busybox seq 200); do /bin/busybox sleep 9999 & done; echo done >/data/forked; wait"}
	})
	// This pod's container keeps ending, and cannot start again once the pod is at its own limit.
	ownLimit := n.podWith("own-limit", func(app *corev1.Container) { app.Command = []string{"/bin/busybox", "sleep", "5"} })
	n.startPods(hog, ownLimit)
	await(t, func(ctx context.Context) error { return n.Script(ctx, "ls %s/*/volumes/*/data/forked", fault.PodsDir) })
	_, err := fault.LimitPIDs(ctx, n.Worker, string(ownLimit.UID))
	must(t, err)
	n.awaitKubeletEvent("own-limit", "runc create failed")
	n.awaitContainer(ownLimit, func(status corev1.ContainerStatus) bool { return status.RestartCount >= 3 })
	n.deletePods("own-limit")
	must(t, n.cluster.AwaitGone(ctx, n.Name, "own-limit"))

	undo, pid, err := fault.LimitDescriptors(ctx, n.Worker)
	must(t, err)
	n.blockAPod("no-file", reason, undo, "limit on open files", fmt.Sprintf("(pid %d)", pid))

	// The agent's own pod is under this limit too.
	undo, err = fault.LimitPIDs(ctx, n.Worker, "")
	must(t, err)
	began := time.Now()
	must(t, n.cluster.Create(ctx, n.Pod("no-pid", corev1.VolumeSource{})))
	n.awaitPodTold("no-pid", reason, began, "limit on processes and threads", "kubepods/pids.max")
	n.awaitRaised(reason, began, "pod "+n.Name+"/hog")
	must(t, undo(ctx))
	n.awaitCleared(reason, time.Now())
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "no-pid"))
	n.wantNoOtherReason(reason, "own-limit")
	n.wantHistory(reason)
}
