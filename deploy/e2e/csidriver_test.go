//go:build root

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

// startDriver gives the worker a CSI driver of its own.
func (n *node) startDriver() *lab.CSIDriver {
	n.t.Helper()
	driver, err := n.cluster.NewCSIDriver(n.t.Context(), n.Name+".csi.invalid")
	must(n.t, err)
	must(n.t, driver.StartOn(n.t.Context(), n.Worker))
	return driver
}

// claimFrom makes a volume of the driver, and a claim that is bound to it.
func (n *node) claimFrom(driver *lab.CSIDriver, name string, options lab.ClaimOptions) corev1.VolumeSource {
	n.t.Helper()
	source, err := driver.NewVolume(n.t.Context(), n.Worker, name)
	must(n.t, err)
	claim, err := n.ClaimWith(n.t.Context(), name, source, options)
	must(n.t, err)
	return claim
}

// awaitAttachments waits until the driver's VolumeAttachments are just these, each as "NODE STATE".
func (n *node) awaitAttachments(driver *lab.CSIDriver, want ...string) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		var list storagev1.VolumeAttachmentList
		err := n.cluster.Get(ctx, "/apis/storage.k8s.io/v1/volumeattachments", &list)
		var got []string
		for _, attachment := range list.Items {
			if attachment.Spec.Attacher == driver.Name {
				got = append(got, attachment.Spec.NodeName+" "+attachmentState(attachment))
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return errors.Join(err, fmt.Errorf("the attachments are %q, not %q", got, want))
		}
		return err
	})
}

func attachmentState(a storagev1.VolumeAttachment) string {
	switch {
	case a.Status.DetachError != nil:
		return a.Status.DetachError.Message
	case a.DeletionTimestamp != nil:
		return "leaving"
	case a.Status.AttachError != nil:
		return a.Status.AttachError.Message
	case a.Status.Attached:
		return "attached"
	case len(a.Finalizers) > 0:
		return "taken"
	}
	return "untouched"
}

func (n *node) awaitKubeletLog(text string) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		log, err := n.Run(ctx, "journalctl", "--unit=kubelet", "--output=cat")
		if !strings.Contains(log, text) {
			return errors.Join(err, fmt.Errorf("the kubelet has not logged %q; its log ends:\n%s", text, log[max(0, len(log)-4000):]))
		}
		return err
	})
}

func TestTheLabsCSIDriverServesEachVolumeMode(t *testing.T) {
	onEachVersion(t, func(t *testing.T, cluster sharedCluster) {
		n, ctx := newWorker(t, cluster, "modes"), t.Context()
		driver := n.startDriver()
		must(t, n.cluster.Create(ctx, lab.StorageClass("modes", storagev1.VolumeBindingImmediate),
			n.Pod("files", n.claimFrom(driver, "files", lab.ClaimOptions{StorageClass: "modes"})),
			n.BlockPod("raw", n.claimFrom(driver, "raw", lab.ClaimOptions{Block: true})),
			n.Pod("inline", driver.Inline())))

		for pod, check := range map[string]string{"files": "-d /data/lost+found", "raw": "-b /dev/data", "inline": "-k /data"} {
			must(t, n.cluster.AwaitRunning(ctx, n.Name, pod))
			_, err := n.cluster.Kubectl(ctx, slices.Concat([]string{"exec", "--namespace=modes", pod, "--", "/bin/busybox", "test"}, strings.Fields(check))...)
			must(t, err)
		}

		n.deletePods("files", "raw", "inline")
		for _, pod := range []string{"files", "raw", "inline"} {
			must(t, n.cluster.AwaitGone(ctx, n.Name, pod))
		}
		n.awaitAttachments(driver)
		mounts, err := os.ReadFile(n.Root() + "/proc/1/mountinfo")
		must(t, err)
		if strings.Contains(string(mounts), "kubernetes.io/csi") || strings.Contains(string(mounts), "kubernetes.io~csi") {
			t.Errorf("mounts are left:\n%s", mounts)
		}
	})
}

func TestTheLabsCSIDriverHasFaults(t *testing.T) {
	n, ctx := newWorker(t, bare, "faults"), t.Context()
	driver := n.startDriver()
	driver.StopAttacher()
	must(t, n.cluster.Create(ctx, n.Pod("db", n.claimFrom(driver, "db", lab.ClaimOptions{}))))
	n.awaitAttachments(driver, "faults untouched")
	driver.HangAttach(true)
	driver.StartAttacher()
	n.awaitAttachments(driver, "faults taken")
	driver.FailAttach("no slot is free")
	driver.HangAttach(false)
	n.awaitAttachments(driver, "faults no slot is free")

	driver.FailStage("no such image")
	driver.FailAttach("")
	n.awaitKubeletLog("code = Internal desc = no such image")
	driver.KillOn(n.Worker)
	n.awaitKubeletLog("connection refused")
	must(t, driver.StopOn(n.Worker))
	n.awaitKubeletLog("not found in the list of registered CSI drivers")
	driver.FailStage("")
	must(t, driver.StartOn(ctx, n.Worker))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "db"))

	driver.FailDetach("the cloud says no")
	n.deletePods("db")
	n.awaitAttachments(driver, "faults the cloud says no")
	driver.FailDetach("")
	n.awaitAttachments(driver)

	driver.HangStage(true)
	must(t, n.cluster.Create(ctx, n.Pod("slow", n.claimFrom(driver, "slow", lab.ClaimOptions{}))))
	n.awaitKubeletLog(`MountVolume.WaitForAttach succeeded for volume \"pv-faults-slow`)
	must(t, n.RestartKubelet(ctx)) // It then calls again at once, and not after its deadline.
	n.awaitKubeletLog("code = Aborted desc = an operation with the given Volume ID vol-faults-slow already exists")
	driver.HangStage(false)
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "slow"))

	must(t, n.PowerOff())
	if _, err := n.Run(ctx, "true"); err == nil {
		t.Error("a worker without power ran a command")
	}
	n.awaitAttachments(driver, "faults attached")
}
