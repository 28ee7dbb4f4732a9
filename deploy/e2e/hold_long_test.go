//go:build root && long

package e2e

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// The agent is the DaemonSet's, which may open no device.
func TestNoUnseenUserIsCalledReleased(t *testing.T) {
	n, ctx := newNode(t, current, "unseen"), t.Context()
	driver := n.startDriver()
	n.startPods(n.Pod("db", n.claimFrom(driver, "db", cluster.ClaimOptions{})))
	n.awaitVolumes("pv-unseen-db unseen/db mounted")
	disk, err := driver.Disk("vol-unseen-db")
	must(t, err)
	n.deletePods("db")
	must(t, n.cluster.AwaitGone(ctx, n.Name, "db"))
	n.awaitHold(driver, "db", api.Released, disk.Path, "the kernel's own count")

	n.shell("mknod /run/disk b $(stat --format='0x%t 0x%T' " + disk.Path + ")")
	endOpener := n.hold("opener", "exec 3<>/run/disk")
	n.awaitHold(driver, "db", api.InUse, disk.Path+" is open, by a user that the search cannot name")
	endOpener()

	// This loop device goes with the process.
	endLoop := n.hold("looper", "loop=$(losetup --find --show /run/disk); exec 3<$loop; losetup --detach $loop")
	n.awaitHold(driver, "db", api.InUse, " maps "+disk.Path)
	endLoop()
	n.awaitHold(driver, "db", api.Released)

	func() {
		n.shell("mkswap " + disk.Path + "; swapon " + disk.Path)
		defer func() {
			_, err := n.Run(context.WithoutCancel(ctx), "swapoff", disk.Path)
			must(t, err)
		}()
		n.awaitHold(driver, "db", api.InUse, disk.Path+" is open exclusively", "swap")
	}()
	n.awaitHold(driver, "db", api.Released)
}

func TestABackupPodIsNamedAndGKEsSecondMountIsNot(t *testing.T) {
	const reason, second = "VolumeUnmountStuck", "/var/lib/containerized_mounter/rootfs/var/lib/kubelet"
	n := newNode(t, current, "backup")
	n.shell("mkdir -p " + second + "; mount --rbind /var/lib/kubelet " + second + "; mount --make-rshared " + second)
	driver := n.startDriver()
	dirs := n.startPods(n.Pod("db", n.claimFrom(driver, "db", cluster.ClaimOptions{})), n.Pod("staged", n.claimFrom(driver, "staged", cluster.ClaimOptions{})))

	reader := n.Pod("reader", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/kubelet/pods"}})
	app, mount := &reader.Spec.Containers[0], "/volumes/kubernetes.io~csi/pv-backup-db/mount"
	app.VolumeMounts[0].MountPath, app.VolumeMounts[0].MountPropagation = "/host_pods", new(corev1.MountPropagationHostToContainer)
	app.Command = []string{"/bin/busybox", "sh", "-ec", "exec 3>" + strings.Replace(dirs["db"], "/var/lib/kubelet/pods", "/host_pods", 1) + mount + "/open; exec /bin/busybox sleep 1000000"}
	n.startPods(reader)
	await(t, func(ctx context.Context) error {
		_, err := n.Run(ctx, "test", "-e", dirs["db"]+mount+"/open")
		return err
	})
	disk, err := driver.Disk("vol-backup-staged")
	must(t, err)
	n.hold("shell", "cd $(findmnt --noheadings --output TARGET --source "+disk.Path+" | grep '^/var/lib/kubelet/.*globalmount')")
	n.deletePods("db", "staged")

	// Each sentence ends with the name of its only holder.
	n.awaitNodeWarning(reason, "volume pv-backup-db stays mounted", `It is held by an open file of "busybox" (pid `, ", pod backup/reader).")
	n.awaitNodeWarning(reason, "volume pv-backup-staged stays staged", `It is held by the working directory of "sleep" (pid `, ", shell.service).")
	for _, name := range []string{"db", "staged"} {
		if answer := n.awaitHold(driver, name, api.InUse); strings.Contains(answer, second) {
			t.Error(answer)
		}
	}
}
