//go:build root && long

package e2e

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fuse"
	"github.com/nodesleuth/nodesleuth/deploy/lab/loop"
)

func TestVolumeNotAttached(t *testing.T) {
	const reason = "VolumeNotAttached"
	n, ctx := newNode(t, current, "unattached"), t.Context()
	driver := n.startDriver()
	driver.StopAttacher()
	must(t, n.cluster.Create(ctx, n.Pod("db", n.claimFrom(driver, "db", cluster.ClaimOptions{}))))

	n.awaitRaised(reason, time.Now(), "pod unattached/db", "no attacher has touched VolumeAttachment csi-", "This node is not at fault")
	driver.FailAttach("the array is out of ports")
	driver.StartAttacher()
	n.killAgent(reason)
	await(t, func(ctx context.Context) error {
		condition, err := n.Condition(ctx, corev1.NodeConditionType(diagnose.VolumeAttachProblem))
		return errors.Join(err, mentions(condition.Message, "the array is out of ports"))
	})

	driver.FailAttach("")
	n.wantRecovered(reason, n.Name, "db")
	n.wantEvents(n.oneEpisode(reason, "db")...)
}

func TestCSIDriverUnavailable(t *testing.T) {
	const reason = "CSIDriverUnavailable"
	n, ctx := newNode(t, current, "driverless"), t.Context()
	driver := n.startDriver()
	driver.KillOn(n.Worker)
	must(t, n.cluster.Create(ctx, n.Pod("db", n.claimFrom(driver, "db", cluster.ClaimOptions{}))))
	began := time.Now()
	must(t, mentions(said(n.awaitEvent("Pod/db", string(reason))), "driverless.csi.invalid", "does not answer on its socket"))

	n.awaitRaised(reason, began, "pod driverless/db", "driverless.csi.invalid")
	must(t, driver.StartOn(ctx, n.Worker))
	must(t, n.RestartKubelet(ctx)) // This cuts the kubelet's backoff short.
	n.wantRecovered(reason, n.Name, "db")
	n.wantEvents(n.oneEpisode(reason, "db")...)
}

func TestCSIOperationStuck(t *testing.T) {
	const reason = "CSIOperationStuck"
	n, ctx := newNode(t, current, "hungcall"), t.Context()
	driver := n.startDriver()
	driver.HangStage(true)
	must(t, n.cluster.Create(ctx, n.Pod("db", n.claimFrom(driver, "db", cluster.ClaimOptions{}))))

	began := time.Now()
	n.awaitPodTold("db", reason, began, "does not return")
	if strings.Contains(said(n.awaitEvent("Pod/db", reason)), "DeadlineExceeded") {
		t.Error("the Event waited for the kubelet's timeout")
	}
	n.awaitRaised(reason, began, "pod hungcall/db", "does not return", "DeadlineExceeded")
	await(t, func(context.Context) error {
		return mentions(n.agentSays(reason), "DeadlineExceeded", "are only the retries")
	})
	driver.HangStage(false)
	n.wantRecovered(reason, n.Name, "db")
	n.wantEvents(n.oneEpisode(reason, "db")...)
}

func TestVolumeMetadataCorrupt(t *testing.T) {
	const reason = "VolumeMetadataCorrupt"
	n, ctx := newNode(t, current, "metadata"), t.Context()
	must(t, n.cluster.Create(ctx, n.Pod("db", n.claimFrom(n.startDriver(), "db", cluster.ClaimOptions{}))))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "db"))
	edit := func(script string) {
		t.Helper()
		_, err := n.Run(ctx, "sh", "-ec", "cd /var/lib/kubelet/pods/*/volumes/kubernetes.io~csi/pv-metadata-db; "+script)
		must(t, err)
	}
	edit("cp vol_data.json /run; : >vol_data.json")
	n.deletePods("db")

	n.awaitRaised(reason, time.Now(), "pod metadata/db", "vol_data.json is empty")
	edit("cp /run/vol_data.json .")
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
}

func TestVolumeSourceSyncTimeout(t *testing.T) {
	const reason = "VolumeSourceSyncTimeout"
	n, ctx := newNode(t, current, "unsynced"), t.Context()
	undo, err := fault.RefuseConfigMaps(ctx, n.Worker)
	must(t, err)
	settings, volume := n.ConfigMap("settings")
	must(t, n.cluster.Create(ctx, settings, n.Pod("web", volume)))

	n.awaitRaised(reason, time.Now(), "pod unsynced/web", "Storage is not at fault", "unable to handle the request")
	must(t, undo(ctx))
	must(t, n.RestartKubelet(ctx)) // This cuts the kubelet's backoff short.
	n.wantRecovered(reason, n.Name, "web")
	n.wantEvents(n.oneEpisode(reason, "web")...)
}

func TestVolumeIOError(t *testing.T) {
	const reason = "VolumeIOError"
	n := newNode(t, current, "ioerror")
	n.startOnDisk("bystander")
	disk, storage := n.startWriting("db")

	storage.Break(fuse.Fault{Error: syscall.EIO})
	n.awaitRaised(reason, time.Now(), "pod ioerror/db", "pv-ioerror-db", disk.Path, "I/O error")
	storage.Repair()
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
	n.wantEvents(n.oneEpisode(reason, "db")...)
}

func TestMountMissing(t *testing.T) {
	const reason = "MountMissing"
	n, ctx := newNode(t, current, "missing"), t.Context()
	disk, err := loop.NewDisk(ctx, n.Host, "db")
	must(t, err)
	path := n.startOnClaim("db", disk.Source())
	// The near miss: a claim whose volume never was a mount.
	n.startOnClaim("plain", corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/run/cni"}})

	await(t, func(ctx context.Context) error { // The kubelet's own statfs may be in the way.
		_, err := n.Run(ctx, "umount", path)
		return err
	})
	n.awaitRaised(reason, time.Now(), "pod missing/db", "pv-missing-db", "no longer mounted")
	n.killAgent(reason)

	_, err = n.Run(ctx, "mount", disk.Path, path)
	must(t, err)
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
	n.wantEvents(n.oneEpisode(reason, "db")...)
}
