package volumehealth

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var sdb = facts.DeviceNumber{Major: 8, Minor: 16}

func (n *node) count(inFlight, writes int) {
	n.write("proc/diskstats", fmt.Sprintf("8 16 sdb 1 0 0 0 %d 0 0 0 %d 0 0 0 0 0 0 0 0\n", writes, inFlight))
}

func TestStillDisk(t *testing.T) {
	n := newNode(t)
	btrfs := facts.DeviceNumber{Minor: 44}
	n.Mounts.Volumes = []facts.VolumeMount{{PodDirUID: "uid", FSType: "btrfs", Device: btrfs}}
	n.Mounts.Filesystems = []facts.Filesystem{{Device: btrfs, DeviceName: "sdb"}}
	n.count(3, 10)
	if !n.pass().Health.WarmingUp() {
		t.Error("one sample was enough")
	}
	first := n.now
	for i, step := range []struct {
		inFlight, writes int
		want             time.Time
	}{{3, 10, first}, {9, 10, first}, {9, 11, time.Time{}}, {0, 11, time.Time{}}, {0, 11, time.Time{}}, {1, 11, time.Time{}}} {
		n.count(step.inFlight, step.writes)
		if got := n.pass(); !got.Health.Working || !got.Disks[0].StillSince.Equal(step.want) {
			t.Errorf("step %d: got %+v", i, got)
		}
	}
}

func TestOnlyADiskThatIsStillIsNews(t *testing.T) {
	n := newNode(t)
	n.Mounts.Volumes = []facts.VolumeMount{{Kind: facts.Block, PodDirUID: "uid", Device: sdb}}
	n.count(0, 10)
	n.Observe(&n.Snapshot, n.now)
	for i, step := range []struct {
		inFlight, writes int
		news             bool
	}{{0, 10, false}, {3, 11, false}, {3, 12, false}, {3, 12, true}} {
		n.count(step.inFlight, step.writes)
		if n.now = n.now.Add(4 * time.Second); n.HasNews(n.now) != step.news {
			t.Errorf("step %d: news is not %t", i, step.news)
		}
	}
	if want, got := n.now.Add(-4*time.Second), n.pass().Disks[0].StillSince; !got.Equal(want) {
		t.Errorf("it is still since %s, not %s", got, want)
	}
}

func TestAnErrorStaysWithItsVolume(t *testing.T) {
	n := newNode(t)
	n.count(0, 0)
	n.Mounts.Volumes = []facts.VolumeMount{{Kind: facts.Block, PodDirUID: "uid", Name: "old", Device: sdb}}
	n.Kernel.Lines = []facts.KernelLine{{Time: n.now, Text: "I/O error, dev sdb, sector 2"}}
	if n.pass().Disks[0].Kernel.IOErrors.Last.IsZero() {
		t.Error("the error was not joined")
	}
	n.Mounts.Volumes[0].Name = "new"
	if got := n.pass().Disks[0].Kernel; got != (facts.KernelReport{}) {
		t.Errorf("the next volume got %+v", got)
	}
}

func TestXFSIsAskedOnce(t *testing.T) {
	n := newNode(t)
	n.count(0, 0)
	n.Mounts.Volumes = []facts.VolumeMount{{PodDirUID: "uid", FSType: "xfs", Path: "/sys", Device: sdb}}
	n.await(func(got result) bool { return got.Calls.Working })
	if got := n.pass(); n.caller.lastID != 1 || n.caller.alive() != nil || !got.Disks[0].RefusesSince.IsZero() {
		t.Errorf("after %d calls: %+v", n.caller.lastID, got)
	}
}

func TestALostPathIsFoundWithNothingInFlight(t *testing.T) {
	n := newNode(t)
	n.Mounts.Volumes = []facts.VolumeMount{{Kind: facts.Block, PodDirUID: "uid", Device: sdb}}
	n.count(0, 10)
	n.write("sys/class/block/sdb/device/state", "running\n")
	n.pass()
	before := n.now
	n.write("sys/class/block/sdb/device/state", "blocked\n")
	n.pass()
	if got := n.pass().Disks[0]; !got.CutOffSince.Equal(before) || !got.StillSince.IsZero() {
		t.Errorf("got %+v", got)
	}
	n.write("sys/class/block/sdb/device/state", "running\n")
	if got := n.pass().Disks[0]; !got.CutOffSince.IsZero() {
		t.Errorf("after the recovery, got %+v", got)
	}
}

func TestAFailoverStartsTheClockAgain(t *testing.T) {
	n := newNode(t)
	n.Mounts.Volumes = []facts.VolumeMount{{Kind: facts.Block, PodDirUID: "uid", Device: facts.DeviceNumber{Major: 253}}}
	n.write("proc/diskstats", "253 0 dm-0 1 0 0 0 1 0 0 0 3 0 0 0 0 0 0 0 0\n")
	for name, content := range map[string]string{"dm-0/dm/uuid": "mpath-1", "dm-0/dm/name": "a", "dm-0/slaves/sdb": "", "dm-0/slaves/sdc": "", "sdb/device/state": "running"} {
		n.write("sys/class/block/"+name, content)
	}
	n.pass()
	n.pass()
	n.write("sys/class/block/sdb/device/state", "blocked")
	if got := n.pass().Disks[0]; !got.StillSince.Equal(n.now) || !got.CutOffSince.IsZero() {
		t.Errorf("got %+v", got)
	}
}
