//go:build root

package e2e

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fuse"
	"github.com/nodesleuth/nodesleuth/deploy/lab/loop"
)

func (n *node) createOnClaim(name string, source corev1.PersistentVolumeSource) {
	n.t.Helper()
	claim, err := n.Claim(n.t.Context(), name, source)
	must(n.t, err)
	must(n.t, n.cluster.Create(n.t.Context(), n.Pod(name, claim)))
}

// startOnClaim returns where the kubelet has mounted the pod's volume.
func (n *node) startOnClaim(name string, source corev1.PersistentVolumeSource) string {
	n.t.Helper()
	n.createOnClaim(name, source)
	must(n.t, n.cluster.AwaitRunning(n.t.Context(), n.Name, name))
	var pod corev1.Pod
	must(n.t, n.cluster.Get(n.t.Context(), "/api/v1/namespaces/"+n.Name+"/pods/"+name, &pod))
	return fmt.Sprintf("/var/lib/kubelet/pods/%s/volumes/kubernetes.io~local-volume/pv-%s-%s", pod.UID, n.Name, name)
}

func (n *node) startOnFUSE(name string) (*fuse.FS, string) {
	n.t.Helper()
	share, err := fuse.Mount(n.Host, "/run/fuse/"+name)
	must(n.t, err)
	n.t.Cleanup(share.Repair)
	return share, n.startOnClaim(name, share.Source())
}

// keepCalling is a workload that calls the mount again soon after each answer. The agent itself makes no call on FUSE.
func (n *node) keepCalling(share *fuse.FS) {
	n.t.Helper()
	caller, err := n.Spawn("caller", "perl", "-e", `my ($call, $path, $result) = (@ARGV, "\0" x 256); while (1) { syscall(0+$call, $path, $result); select(undef, undef, undef, 0.2) }`,
		fmt.Sprint(syscall.SYS_STATFS), share.Path)
	must(n.t, err)
	n.t.Cleanup(func() {
		share.Repair()
		_ = caller.Stop(syscall.SIGKILL)
	})
}

// hang makes every call on the mount hang until it is repaired, whatever signal the caller gets. It then has a workload make one.
func (n *node) hang(share *fuse.FS) {
	n.t.Helper()
	share.Break(fuse.Fault{Hang: true})
	n.keepCalling(share)
}

// startWriting starts a pod on a disk whose storage can be broken, and keeps writing to it.
func (n *node) startWriting(name string) (loop.Disk, *fuse.FS) {
	n.t.Helper()
	disk, storage, source, err := fuse.NewDisk(n.t.Context(), n.Host, name)
	must(n.t, err)
	n.startOnClaim(name, source)
	// The file is written in place, so that the filesystem itself has nothing to fail at.
	writer, err := n.Spawn(name+"-writer", "sh", "-c", `while :; do dd if=/dev/zero of="$0/file" bs=4k count=1 oflag=direct conv=notrunc; sleep 1; done`, source.Local.Path)
	must(n.t, err)
	n.t.Cleanup(func() {
		storage.Repair()
		_ = writer.Stop(syscall.SIGKILL)
	})
	await(n.t, func(context.Context) error { return mentions(writer.Output(), "1+0 records out") })
	return disk, storage
}

func TestMountHung(t *testing.T) {
	const reason = "MountHung"
	n := newNode(t, current, "hung")
	share, _ := n.startOnFUSE("share")
	disk, storage := n.startWriting("db")

	// The near misses: a server and a disk that are slow, but make progress.
	slowShare, _ := n.startOnFUSE("slow-share")
	slowShare.Break(fuse.Fault{Delay: 5 * time.Second})
	n.keepCalling(slowShare)
	_, slowStorage := n.startWriting("slow-db")
	slowStorage.Break(fuse.Fault{Delay: 3 * time.Second})

	began := time.Now()
	n.hang(share)
	storage.Break(fuse.Fault{Hang: true})
	must(t, mentions(said(n.awaitEvent("Pod/share", string(reason))), "pv-hung-share", "fuse.lab", "gets no answer"))
	must(t, mentions(said(n.awaitEvent("Pod/db", string(reason))), "pv-hung-db", disk.Path, "I/O in flight"))
	n.awaitRaised(reason, began, "hangs")
	n.killAgent(reason)

	share.Repair()
	storage.Repair()
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
	n.wantNoEventsOn("slow-share", "slow-db")
}

func (n *node) wantNoEventsOn(pods ...string) {
	n.t.Helper()
	events, err := n.events(n.t.Context())
	must(n.t, err)
	for _, found := range events {
		for _, pod := range pods {
			if found[0].InvolvedObject.Name == pod {
				n.t.Errorf("pod %s has the Event %s: %s", pod, found[0].Reason, found[0].Message)
			}
		}
	}
}

// These raise their condition at once, so they run one after another on one worker.
func TestStaleAndCorruptVolumes(t *testing.T) {
	const stale, corrupt = "MountStale", "FilesystemCorrupt"
	n, ctx := newNode(t, current, "broken"), t.Context()
	raise := func(reason diagnose.Reason, pod string, parts ...string) {
		t.Helper()
		began := time.Now()
		condition := n.awaitStatus(diagnose.VolumeHealthProblem, corev1.ConditionTrue)
		t.Logf("%s: condition after %.0f s: %s", reason, time.Since(began).Seconds(), condition.Message)
		must(t, errors.Join(mentions(condition.Reason, string(reason)), mentions(condition.Message, "pod broken/"+pod, "pv-broken-"+pod)))
		must(t, mentions(said(n.awaitEvent("Pod/"+pod, string(reason))), parts...))
	}
	end := func(reason diagnose.Reason, pod string) {
		t.Helper()
		n.deletePods(pod)
		ended := time.Now()
		n.awaitStatus(diagnose.VolumeHealthProblem, corev1.ConditionFalse)
		t.Logf("%s: cleared after %.0f s", reason, time.Since(ended).Seconds())
	}

	share, _ := n.startOnFUSE("share")
	must(t, share.Close())
	raise(stale, "share", "transport endpoint is not connected")
	n.killAgent(stale)
	end(stale, "share")

	disk, err := loop.NewXFSDisk(ctx, n.Host, "shut")
	must(t, err)
	_, err = n.Run(ctx, "xfs_io", "-x", "-c", "shutdown", n.startOnClaim("shut", disk.Source()))
	must(t, err)
	raise(corrupt, "shut", disk.Path, "shut down", "XFS (")
	end(corrupt, "shut")

	disk, err = loop.NewDisk(ctx, n.Host, "ext4")
	must(t, errors.Join(err, disk.Corrupt(ctx, n.Host)))
	n.createOnClaim("ext4", disk.Source())
	raise(corrupt, "ext4", "needs repair", "fsck")
	end(corrupt, "ext4")

	disk, err = loop.NewXFSDisk(ctx, n.Host, "xfs")
	must(t, errors.Join(err, disk.Corrupt(ctx, n.Host)))
	n.createOnClaim("xfs", disk.Source())
	raise(corrupt, "xfs", "needs repair", "XFS (")
	end(corrupt, "xfs")

	n.wantHistory(stale, corrupt, corrupt, corrupt)
}
