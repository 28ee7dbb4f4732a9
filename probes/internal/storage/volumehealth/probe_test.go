package volumehealth

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

// node is a probe on a tree of files, with the running pod "uid".
type node struct {
	*Probe
	facts.Snapshot
	tb   testing.TB
	root string
	now  time.Time
}

func newNode(tb testing.TB) *node {
	root := tb.TempDir()
	n := &node{tb: tb, root: root, now: time.Now()}
	n.Probe = NewProbe(&probe.Env{HostRoot: root})
	tb.Cleanup(n.caller.close)
	n.Node.Booted = n.now.Add(-time.Hour)
	n.Health = map[facts.ProbeName]facts.Health{facts.PodsProbe: facts.Healthy(), facts.MountsProbe: facts.Healthy()}
	n.Pods = facts.Pods{Items: []facts.Pod{{PodRef: facts.PodRef{UID: "uid"}, DirUID: "uid", State: facts.PodStarted}}}
	n.Mounts = facts.Mounts{Root: root, Dir: "/kubelet"}
	n.write("proc/diskstats", "")
	n.write("sys/block/", "")
	return n
}

// write makes a directory if name ends in a slash.
func (n *node) write(name, content string) {
	n.tb.Helper()
	path := n.root + "/" + name
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if err == nil && !strings.HasSuffix(name, "/") {
		err = os.WriteFile(path, []byte(content), 0o644)
	}
	if err != nil {
		n.tb.Fatal(err)
	}
}

func (n *node) pass() result {
	n.now = n.now.Add(4 * time.Second)
	return n.observe(&n.Snapshot, 7, n.now)
}

// await repeats a pass, with the clock held, until done.
func (n *node) await(done func(result) bool) {
	n.tb.Helper()
	poll := time.NewTicker(5 * time.Millisecond)
	defer poll.Stop()
	for end := time.Now().Add(time.Minute); ; <-poll.C {
		if got := n.observe(&n.Snapshot, 7, n.now); done(got) {
			return
		} else if time.Now().After(end) {
			n.tb.Fatalf("still %+v", got)
		}
	}
}

func TestNoCounters(t *testing.T) {
	n := newNode(t)
	n.disks.procDir = n.root + "/absent"
	if got := n.pass(); !strings.Contains(got.Health.Failure, "--host-root") {
		t.Errorf("got %+v", got.Health)
	}
}

func BenchmarkObserve250Pods5000Mounts(b *testing.B) {
	n := newNode(b)
	n.Pods.Items = nil
	var stats strings.Builder
	for i := range 250 {
		uid, name, device := fmt.Sprint("uid-", i), fmt.Sprint("dm-", i), facts.DeviceNumber{Major: 253, Minor: i}
		n.Pods.Items = append(n.Pods.Items, facts.Pod{DirUID: uid, State: facts.PodStarted})
		n.write("kubelet/pods/"+uid+"/containers/app/", "")
		n.write("kubelet/pods/"+uid+"/volumes/kubernetes.io~csi/pv/mount/", "")
		fmt.Fprintf(&stats, "253 %d %s 1 0 0 0 1 0 0 0 0 0 0 0 0 0 0 0 0\n", i, name)
		n.Mounts.Filesystems = append(n.Mounts.Filesystems, facts.Filesystem{Device: device, DeviceName: name})
		n.Mounts.Volumes = append(n.Mounts.Volumes, facts.VolumeMount{PodDirUID: uid, Name: "pv", Plugin: "kubernetes.io/csi", FSType: "ext4", Device: device})
		for range 19 {
			n.Mounts.Volumes = append(n.Mounts.Volumes, facts.VolumeMount{PodDirUID: uid, Plugin: "kubernetes.io/secret", FSType: "tmpfs"})
		}
	}
	n.write("proc/diskstats", stats.String())
	for b.Loop() {
		n.pass()
	}
}
