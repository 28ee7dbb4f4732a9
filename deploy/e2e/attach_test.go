//go:build root

package e2e

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// wantRecovered requires that the pod starts, and that the reason clears once and stays clear.
func (n *node) wantRecovered(reason diagnose.Reason, namespace, pod string) {
	n.t.Helper()
	must(n.t, n.cluster.AwaitRunning(n.t.Context(), namespace, pod))
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
}

// A node is cut off while the only attacher is down, and its pod is started again elsewhere. It goes on writing, and then dies.
func TestVolumeAttachedElsewhere(t *testing.T) {
	const reason = "VolumeAttachedElsewhere"
	n, ctx := newNode(t, current, "survivor"), t.Context()
	driver := n.startDriver()
	dead, err := n.cluster.AddWorker(ctx, "casualty")
	must(t, err)
	must(t, driver.StartOn(ctx, dead))
	source, err := driver.NewVolume(ctx, dead, "db")
	must(t, err)
	claim, err := dead.ClaimWith(ctx, "db", source, cluster.ClaimOptions{})
	must(t, err)
	pod := dead.Pod("db", claim)
	pod.Spec.Containers[0].Command = []string{"/bin/busybox", "sh", "-c", "while echo row >>/data/table; do /bin/busybox sleep 1; done"}
	must(t, n.cluster.Create(ctx, pod))
	must(t, n.cluster.AwaitRunning(ctx, dead.Name, "db"))
	n.awaitVerdict("pv-casualty-db", dead.Name, api.InUse, "casualty/db")

	must(t, driver.EvictAttacher(ctx, n.Name))
	must(t, fault.Isolate(ctx, dead))
	_, err = n.cluster.Kubectl(ctx, "delete", "pod", "db", "--namespace=casualty", "--force", "--grace-period=0")
	must(t, err)
	pod.Spec.NodeName = n.Name
	must(t, n.cluster.Create(ctx, pod))
	began := time.Now()
	n.awaitEvent("Pod/db", string(reason))
	n.neverReleasesAWriter(dead)
	must(t, dead.PowerOff())
	n.listsTheStuckAttachment()
	n.explainsToATenant(dead.Name, "db", reason)

	n.awaitRaised(reason, began, "pod casualty/db", "still attached to node casualty, which is NotReady", "external-attacher of survivor.csi.invalid", "Multi-Attach")
	n.showsInTheFleet(reason, dead.Name)
	driver.StartAttacher()
	n.wantRecovered(reason, dead.Name, "db")
	must(t, mentions(n.sleuth(0, "pod", "casualty/db"), "finds no problem", "mounted", "/dev/loop"))
	n.wantEvents(n.oneEpisode(reason, "db")...)
}

func (n *node) awaitDetaching(volume string) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		var all storagev1.VolumeAttachmentList
		err := n.cluster.Get(ctx, "/apis/storage.k8s.io/v1/volumeattachments", &all)
		if slices.ContainsFunc(all.Items, func(a storagev1.VolumeAttachment) bool {
			return a.DeletionTimestamp != nil && *a.Spec.Source.PersistentVolumeName == volume
		}) {
			return nil
		}
		return errors.Join(err, errors.New(volume+" is not being detached"))
	})
}

func TestVolumeDetachStuck(t *testing.T) {
	const reason = "VolumeDetachStuck"
	n, ctx := newNode(t, current, "returning"), t.Context()
	driver := n.startDriver()
	claim := n.claimFrom(driver, "db", cluster.ClaimOptions{})
	must(t, n.cluster.Create(ctx, n.Pod("first", claim)))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "first"))
	driver.FailDetach("the array does not answer")
	n.deletePods("first")
	n.awaitDetaching("pv-returning-db")
	n.awaitVerdict("pv-returning-db", n.Name, api.Released)
	must(t, n.cluster.Create(ctx, n.Pod("second", claim)))
	began := time.Now()
	n.awaitEvent("Pod/second", string(reason))
	must(t, mentions(n.sleuth(1, "pod", "returning/second"), string(reason)+": ", "the array does not answer"))
	n.admitsOnlyWithTheRole("second")
	n.completesNames("second")

	n.awaitRaised(reason, began, "pod returning/second", "that detach does not finish", "the array does not answer")
	driver.FailDetach("")
	n.wantRecovered(reason, n.Name, "second")
}

// From Kubernetes 1.21 its volumes are generic ephemeral ones, whose claims the pods' specs do not name.
func TestVolumeInAnotherZone(t *testing.T) {
	const reason = "VolumeNodeAffinityConflict"
	n, ctx := newNode(t, current, "zoned"), t.Context()
	driver := n.startDriver()
	_, err := n.cluster.Kubectl(ctx, "label", "node", n.Name, corev1.LabelTopologyZone+"=eu-1b")
	must(t, err)
	must(t, n.cluster.Create(ctx, cluster.StorageClass("eager", storagev1.VolumeBindingImmediate)))
	ephemeral, farClaim := minorOf(t, currentVersion()) >= 21, "far"
	if ephemeral {
		farClaim = "far-data"
	}
	for name, zone := range map[string]string{"far": "eu-1a", "near": "eu-1b"} {
		claim := n.claimFrom(driver, name, cluster.ClaimOptions{Affinity: cluster.Affinity(corev1.LabelTopologyZone, zone), StorageClass: "eager", Ephemeral: ephemeral})
		must(t, n.cluster.Create(ctx, n.Pod(name, claim)))
	}
	n.explainsAStrandedPod("eager")
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "near"))

	message := said(n.awaitEvent("Pod/far", reason))
	t.Log(message)
	must(t, mentions(message, "vol-zoned-far", corev1.LabelTopologyZone+" is eu-1a", "this node has eu-1b", "StorageClass eager has Immediate binding"))
	must(t, mentions(n.sleuth(1, "pod", "zoned/far"), reason+": ", "this node has eu-1b", "restore it in eu-1b", `"persistentVolumeClaimName":"`+farClaim+`"`))
	n.deletePods("far")
	// A claim that was slow to bind may have had its own Events.
	n.awaitEvent("Node/zoned", "Resolved")
	for _, object := range []string{"Node/zoned", "Pod/far"} {
		if event := n.awaitEvent(object, reason); event.Count != 1 {
			t.Errorf("%s was reported %d times", object, event.Count)
		}
	}
	n.wantNeverReported("near", "VolumeNodeAffinityConflict")
	n.wantHistory()
	n.reportsSlowOwnership(driver)
	n.reportsAFailedStageAndThenNoDriver(driver)
}
