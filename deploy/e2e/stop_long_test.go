//go:build root && long

package e2e

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
	"github.com/nodesleuth/nodesleuth/deploy/lab/loop"
)

// wantOnlyWarnings requires that every Event but those of recovery is one of these.
func (n *node) wantOnlyWarnings(keys ...string) {
	n.t.Helper()
	events, err := n.events(n.t.Context())
	must(n.t, err)
	for key, found := range events {
		if !strings.HasSuffix(key, " Resolved") && (!slices.Contains(keys, key) || len(found) > 1) {
			n.t.Errorf("there are %d Events %s: %s", len(found), key, found[0].Message)
		}
	}
}

func TestContainerStopStuck(t *testing.T) {
	const reason = "ContainerStopStuck"
	n, ctx := newNode(t, current, "unkillable"), t.Context()
	disk, err := loop.NewDisk(ctx, n.Host, "db")
	must(t, err)
	claim, err := n.Claim(ctx, "db", disk.Source())
	must(t, err)
	db, draining := n.Pod("db", claim), n.Pod("draining", corev1.VolumeSource{})
	db.Spec.Containers[0].Command = []string{"/bin/busybox", "sh", "-c", "(while :; do echo x >>/data/wal; sleep 0.2; done) & wait"}
	draining.Spec.TerminationGracePeriodSeconds = new(int64(3600))
	path := n.startPods(db, draining)["db"] + "/volumes/kubernetes.io~local-volume/pv-unkillable-db"

	// The near misses: a long grace period, and a restart of containerd while a pod stops.
	n.startPods(n.Pod("restarted", corev1.VolumeSource{}))
	n.deletePods("draining", "restarted")
	start, err := fault.StopContainerd(n.Worker)
	must(t, err)
	must(t, start(ctx))
	must(t, n.cluster.AwaitGone(ctx, n.Name, "restarted"))

	thaw, err := fault.FreezeVolume(ctx, n.Worker, path)
	must(t, err)
	var pid string
	await(t, func(ctx context.Context) (err error) {
		pid, err = n.Run(ctx, "sh", "-c", `ps -eo pid,stat,args | awk '$2 ~ /^D/ && /data.wal/ { printf "%s", $1; exit }'`)
		if pid == "" {
			return errors.Join(err, errors.New("the writer is not blocked yet"))
		}
		return err
	})
	began := time.Now()
	n.deletePods("db")
	n.awaitPodTold("db", reason, began, "(pid "+pid+")", "state D", "/data/wal", "pv-unkillable-db")
	must(t, mentions(n.sleuth(1, "pod", n.Name+"/db"), "fsfreeze --unfreeze '"+path+"'"))
	n.awaitRaised(reason, began, "(pid "+pid+")")
	n.killAgent(reason)

	must(t, thaw(ctx))
	n.awaitCleared(reason, time.Now())
	must(t, n.cluster.AwaitGone(ctx, n.Name, "db"))
	n.wantHistory(reason)
	n.wantOnlyWarnings("Node/unkillable "+reason, "Pod/db "+reason)
}

// The faults follow each other, and each ends before its condition is due.
func TestAStartThatTheNodeHoldsUp(t *testing.T) {
	n, ctx := newNode(t, current, "held"), t.Context()
	onHost := func(name, path string) *corev1.Pod {
		return n.Pod(name, corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path, Type: new(corev1.HostPathDirectory)}})
	}
	unmount, err := fault.DeadHostMount(ctx, n.Worker, "/var/lib/nas")
	must(t, err)
	release, err := fault.HangRunc(ctx, n.Worker, "hooked")
	must(t, err)
	began := time.Now()
	// The near miss: a hostPath beside the dead mount.
	must(t, n.cluster.Create(ctx, onHost("media", "/var/lib/nas"), onHost("logs", "/var/log"), n.Pod("hooked", corev1.VolumeSource{})))
	n.awaitPodTold("media", "MountHung", began, "/var/lib/nas", "fuse.lab", "gets no answer")
	n.awaitPodTold("hooked", "RuntimeCallStuck", began, "RunPodSandbox", "runc create (pid", `"cat"`)
	must(t, unmount(ctx))
	must(t, release(ctx))
	for _, pod := range []string{"hooked", "media"} {
		must(t, n.cluster.AwaitRunning(ctx, n.Name, pod))
		n.awaitEvent("Pod/"+pod, "Resolved")
	}

	restore, err := fault.LoseLayers(ctx, n.Worker)
	must(t, err)
	began = time.Now()
	must(t, n.cluster.Create(ctx, n.Pod("new", corev1.VolumeSource{})))
	n.awaitPodTold("new", "RuntimeStateStale", began, "has lost a layer", "/snapshots/")
	must(t, restore(ctx))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "new"))
	n.awaitEvent("Pod/new", "Resolved")

	n.wantHistory()
	n.wantOnlyWarnings("Node/held MountHung", "Pod/media MountHung", "Node/held RuntimeCallStuck", "Pod/hooked RuntimeCallStuck",
		"Node/held RuntimeStateStale", "Pod/new RuntimeStateStale")
}

// containerd lists its containers without asking their shims, so a proxy fails the relists, as a stuck shim does under Docker.
func TestAShimThatStallsThePLEGIsNoReasonToReboot(t *testing.T) {
	const reason = "RuntimeCallStuck"
	n, ctx := newNode(t, current, "shim-pleg"), t.Context()
	relist, err := fault.FailRelists(ctx, n.Worker)
	must(t, err)
	began := time.Now()
	pid, resume, err := fault.FreezeShim(ctx, n.Worker, "listed")
	must(t, err)
	n.awaitRaised(reason, began, "(pid "+pid+")", "shim-pleg/listed", "PLEG")
	await(t, func(ctx context.Context) error { return n.Expect(ctx, corev1.NodeReady, corev1.ConditionFalse) })
	must(t, mentions(n.sleuth(1, "nodes"), reason, n.Name))

	must(t, relist(ctx))
	must(t, n.AwaitReady(ctx))
	n.awaitCleared(reason, time.Now())
	must(t, resume(ctx))
	n.wantHistory(reason)
	n.wantOnlyWarnings("Node/shim-pleg "+reason, "Pod/listed "+reason)
}
