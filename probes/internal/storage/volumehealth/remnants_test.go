package volumehealth

import (
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// The NFS client's connections, as recorded while the server 10.97.0.1 dropped its packets, and afterwards.
const (
	tcpHeader  = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n"
	resending  = "  12: 0100610A:03EF 0100610A:0801 01 0000032C:00000000 01:00000C26 00000008     0        0 17604 3 0\n"
	connecting = "  14: 0100610A:02D5 0100610A:0801 02 00000001:00000000 01:000004DD 00000004     0        0 22516 2 0\n"
	connected  = "  14: 0100610A:02D5 0100610A:0801 01 00000000:00000000 02:00000575 00000000     0        0 22516 2 0\n"
	toAnother  = "  21: 0200610A:0320 0200610A:0801 01 000001A4:00000000 01:0000094C 00000008     0        0 18372 3 0\n"
)

// hungThenDeleted is a volume whose server is silent, and whose pod is then deleted.
func hungThenDeleted(t *testing.T, fsType string) (*crowd, facts.VolumeMount) {
	c := newCrowd(t)
	mount := c.mountRemote("pv-idle", fsType, "10.97.0.1:/srv/idle")
	c.after(24 * time.Second)
	c.Pods.Items = []facts.Pod{{PodRef: facts.PodRef{UID: "uid"}, DirUID: podUID, State: facts.PodLeaving}}
	if c.after(4 * time.Second); c.caller.alive() != nil {
		t.Fatal("the agent's call keeps the mount busy")
	}
	return c, mount
}

func (n *node) wantRemnants(count int) {
	n.tb.Helper()
	if got := n.pass().Remnants; len(got) != count || (count > 0 && got[0].Pod.UID != "uid") {
		n.tb.Errorf("got the remnants %+v, want %d", got, count)
	}
}

// As recorded: the mount stays in the table, and the kubelet's lstat before its unmount is woken at each resend.
func TestAHungNFSMountOutlastsItsPodsDeletion(t *testing.T) {
	c, mount := hungThenDeleted(t, "nfs4")
	c.countNFS(mount.Path, 2, 0, 61)
	kubelet := sleeper{pid: 7, wchan: "rpc_wait_bit_killable", call: unix.SYS_NEWFSTATAT, path: mount.Path}
	for kubelet.wakes = range 10 {
		c.block(kubelet)
		c.want(time.Minute, "48 hangs")
	}
	c.Pods.Items = nil // By force.
	c.want(time.Minute, "48 hangs")
	c.wantRemnants(1)

	c.wake(kubelet)
	c.countNFS(mount.Path, 3, 0, 62)
	c.want(time.Second)
}

func TestANewAgentFindsTheHangOfAPodThatIsLeaving(t *testing.T) {
	c := newCrowd(t)
	mount := c.mountRemote("pv-idle", "nfs", "10.97.0.1:/srv/idle")
	c.Pods.Items[0].State = facts.PodLeaving
	kubelet := sleeper{pid: 7, wchan: "rpc_wait_bit_killable", call: unix.SYS_STATFS, path: mount.Path}
	c.block(kubelet)
	if got := c.pass(); !got.Health.WarmingUp() {
		t.Errorf("one look was enough: %+v", got)
	}
	kubelet.wakes++
	c.block(kubelet)
	if c.want(16*time.Second, "48 hangs"); c.caller.lastID > 0 {
		t.Error("it was called")
	}
}

// As recorded: after umount -l the pod goes, and a process that has the mount keeps its filesystem alive.
func TestAHungFilesystemOutsideTheMountTable(t *testing.T) {
	detached := func(t *testing.T, fsType string) *crowd {
		c, mount := hungThenDeleted(t, fsType)
		c.Mounts.Volumes, c.Pods.Items = nil, nil
		c.remove(mount.Path)
		return c
	}
	t.Run("until nothing is left", func(t *testing.T) {
		c := detached(t, "nfs4")
		for _, socket := range []string{resending, connecting} {
			c.write("proc/1/net/tcp", tcpHeader+socket)
			c.want(5*time.Minute, "48 hangs")
		}
		c.wantRemnants(1)
		c.remove("sys/class/bdi/0:48")
		c.want(time.Second)
		c.wantRemnants(0)
	})
	t.Run("until its server is reached", func(t *testing.T) {
		c := detached(t, "nfs4")
		c.write("proc/1/net/tcp", tcpHeader+connected+toAnother)
		c.want(maxUnconfirmed)
		c.wantRemnants(0)
	})
	t.Run("on a type whose entries are only numbered", func(t *testing.T) {
		c := detached(t, "ceph")
		c.want(time.Minute, "48 hung")
		c.remove("sys/class/bdi/ceph-48")
		c.want(time.Second)
	})
}

func TestAnUnmountThatHangsAfterItsFilesystemHasGone(t *testing.T) {
	c, mount := hungThenDeleted(t, "nfs4")
	c.Mounts.Volumes = nil
	c.remove("sys/class/bdi/0:48")
	c.block(sleeper{pid: 900, wchan: "rpc_wait_bit_killable", call: unix.SYS_UMOUNT2, path: mount.Path})
	c.want(10*time.Minute, "48 hangs")
	c.exit(900)
	c.remove(mount.Path)
	c.want(time.Second)
}

func TestAStaleVolumeLastsWhileItIsMountedOrItsPodRuns(t *testing.T) {
	stale := func() (*crowd, facts.VolumeMount) {
		c := newCrowd(t)
		mount := c.mountRemote("pv", "nfs4", "filer:/a")
		c.answers[48] = syscall.ESTALE
		c.after(8 * time.Second)
		return c, mount
	}
	c, _ := stale()
	c.Mounts.Volumes = nil
	c.want(10*time.Minute, "48 is stale")
	c.Pods.Items = nil
	c.want(time.Second) // A copy in a stranger's namespace harms nobody.

	c, staged := stale()
	staged.Kind, staged.PodDirUID, staged.Name, staged.Path = facts.Staged, "", "", "/kubelet/plugins/kubernetes.io/csi/driver/hash/globalmount"
	c.Mounts.Volumes, c.Pods.Items = []facts.VolumeMount{staged}, nil
	c.want(10*time.Minute, "48 is stale")
	c.wantRemnants(1)
	c.Mounts.Volumes = nil
	c.want(time.Second)
}

func TestWhatIsLeftOfADisk(t *testing.T) {
	unmounted := func(before func(*node)) *node {
		n := newNode(t)
		n.Mounts.Volumes = []facts.VolumeMount{{PodDirUID: "uid", Name: "pv", MountID: 9, FSType: "ext4", Device: sdb}}
		n.Mounts.Filesystems = []facts.Filesystem{{Device: sdb, DeviceName: "sdb", Type: "ext4"}}
		n.write("sys/fs/ext4/sdb/", "")
		n.count(0, 10)
		before(n)
		n.run(8 * time.Second)
		n.Mounts.Volumes, n.Mounts.Filesystems, n.Pods.Items = nil, nil, nil
		return n
	}
	failing := func(n *node) {
		n.Kernel.Lines = []facts.KernelLine{{Time: n.now, Text: "I/O error, dev sdb, sector 2"}}
	}

	unmounted(func(*node) {}).wantRemnants(0)

	n := unmounted(func(n *node) { n.count(3, 10) })
	n.remove("sys/fs/ext4/sdb") // It goes before the journal is written.
	if got := n.run(10 * time.Minute); len(got.Remnants) != 1 || got.Disks[0].StillSince.IsZero() {
		t.Errorf("in an unmount that hangs: %+v", got)
	}
	n.count(0, 13)
	n.pass()
	n.wantRemnants(0)

	n = unmounted(failing)
	if got := n.run(10 * time.Minute); len(got.Remnants) != 1 || !got.Disks[0].HasUnendedIOErrors() {
		t.Errorf("after a lazy unmount: %+v", got)
	}
	n.remove("sys/fs/ext4/sdb")
	n.wantRemnants(0)

	n = unmounted(failing)
	n.Mounts.Others = []facts.OtherMountPoint{{Device: sdb}} // It was a directory of the host's own.
	n.wantRemnants(0)
}
