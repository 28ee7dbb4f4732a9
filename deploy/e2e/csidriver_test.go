//go:build root

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/csi"
)

// startDriver gives the worker a CSI driver of its own.
func (n *node) startDriver() *csi.Driver {
	n.t.Helper()
	driver, err := csi.NewDriver(n.t.Context(), n.cluster, n.Name+".csi.invalid")
	must(n.t, err)
	n.t.Cleanup(driver.StopAttacher)
	must(n.t, driver.StartOn(n.t.Context(), n.Worker))
	return driver
}

// claimFrom makes a volume of the driver, and a claim that is bound to it.
func (n *node) claimFrom(driver *csi.Driver, name string, options cluster.ClaimOptions) corev1.VolumeSource {
	n.t.Helper()
	source, err := driver.NewVolume(n.t.Context(), n.Worker, name)
	must(n.t, err)
	claim, err := n.ClaimWith(n.t.Context(), name, source, options)
	must(n.t, err)
	return claim
}

// awaitAttachments waits until the driver has exactly these VolumeAttachments, each given as "NODE STATE".
func (n *node) awaitAttachments(driver *csi.Driver, want ...string) {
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

// servesEachVolumeMode starts and removes a pod for each volume mode, and requires that the driver leaves nothing behind.
func (n *node) servesEachVolumeMode(driver *csi.Driver) {
	t, ctx := n.t, n.t.Context()
	must(t, n.cluster.Create(ctx,
		n.Pod("files", n.claimFrom(driver, "files", cluster.ClaimOptions{})),
		n.BlockPod("device", n.claimFrom(driver, "device", cluster.ClaimOptions{Block: true})),
		n.Pod("inline", driver.Inline())))

	for pod, check := range map[string]string{"files": "-d /data/lost+found", "device": "-b /dev/data", "inline": "-k /data"} {
		must(t, n.cluster.AwaitRunning(ctx, n.Name, pod))
		_, err := n.cluster.Kubectl(ctx, slices.Concat([]string{"exec", "--namespace", n.Name, pod, "--", "/bin/busybox", "test"}, strings.Fields(check))...)
		must(t, err)
	}

	n.deletePods("files", "device", "inline")
	for _, pod := range []string{"files", "device", "inline"} {
		must(t, n.cluster.AwaitGone(ctx, n.Name, pod))
	}
	n.awaitAttachments(driver)
	mounts, err := os.ReadFile(n.Root() + "/proc/1/mountinfo")
	must(t, err)
	if strings.Contains(string(mounts), "kubernetes.io/csi") || strings.Contains(string(mounts), "kubernetes.io~csi") {
		t.Errorf("mounts are left:\n%s", mounts)
	}
}
