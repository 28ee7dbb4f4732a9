package volumehealth

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/volumehealth/mounthelper"
)

var share = facts.DeviceNumber{Minor: 50}

// hung gives the node a mount with a call on it that only the test can answer.
func (n *node) hung(fsType string) *helper {
	mount := facts.VolumeMount{PodDirUID: "uid", Name: "pv", Path: "/share", FSType: fsType, Device: share}
	n.Mounts.Volumes = []facts.VolumeMount{mount}
	h := new(helper)
	n.caller.closed, n.caller.helpers = true, []*helper{h}
	n.tb.Cleanup(func() { n.caller.helpers = nil })
	n.caller.calls[share] = &call{id: 1, targets: []volume{{VolumeMount: mount}}, helper: h, thread: 1, since: n.now}
	return h
}

func (n *node) wantSilent(since time.Time) {
	n.tb.Helper()
	if got := n.observe(&n.Snapshot, 7, n.now).Remotes; len(got) != 1 || !got[0].SilentSince.Equal(since) {
		n.tb.Errorf("got %+v, want silence since %s", got, since)
	}
}

func (n *node) countNFS(path string, reads, errors, received int) {
	n.write("proc/7/mountstats", fmt.Sprintf("device filer:/a mounted on %s with fstype nfs4 statvers=1.1\n"+
		"\txprt:\ttcp 0 0 2 0 37 65 %d 0 71 0 4 0 6\n\tper-op statistics\n"+
		"\tREAD: %d %[3]d 0 1 1 1 1 1 %d\n\tRENEW: %[2]d %[2]d 0 1 1 1 1 1 0\n\n", path, received, reads, errors))
}

func TestNFSRepliesAreProgress(t *testing.T) {
	n := newNode(t)
	n.hung("nfs4")
	step := func(reads, errors, received int) { n.countNFS("/share", reads, errors, received); n.pass() }
	began := n.now
	step(10, 0, 11)
	step(12, 2, 15) // Only the lease is renewed.
	step(13, 2, 15) // An old kernel counts a caller that was killed.
	n.wantSilent(began)
	step(14, 2, 16)
	n.wantSilent(n.now)
}

func TestAnswers(t *testing.T) {
	for _, test := range []struct {
		fsType        string
		errno         syscall.Errno
		silent, stale bool
	}{
		{fsType: "nfs"},
		{fsType: "nfs", errno: syscall.EACCES},
		{fsType: "nfs", errno: syscall.ESTALE, stale: true},
		{fsType: "nfs", errno: syscall.EIO, silent: true},
		{fsType: "nfs", errno: syscall.ENOENT, silent: true}, // The kubelet has exited.
		{fsType: "cifs", errno: syscall.EHOSTDOWN, silent: true},
	} {
		n := newNode(t)
		h := n.hung(test.fsType)
		n.pass()
		h.replies = []mounthelper.Reply{{ID: 1, Errno: test.errno}}
		var got facts.Remote
		if remotes := n.pass().Remotes; len(remotes) > 0 {
			got = remotes[0]
		}
		if got.SilentSince.IsZero() == test.silent || (len(got.Stale) > 0) != test.stale {
			t.Errorf("%+v: got %+v", test, got)
		}
	}
}

func TestOnlyCallsThatCanBeEndedAreMade(t *testing.T) {
	for fsType, called := range map[string]bool{
		"nfs": true, "nfs4": true, "ceph": true, "cifs": true, "smb3": true,
		"fuse": false, "fuse.s3fs": false, "virtiofs": false, "9p": false, "lustre": false, "gpfs": false, "beegfs": false, "wekafs": false,
	} {
		c := newCrowd(t)
		c.connect(facts.DeviceNumber{Minor: c.mount(1, "pv", fsType, "filer:/")}, 0)
		if c.after(time.Minute); (c.most > 0) != called {
			t.Errorf("%s had %d calls", fsType, c.most)
		}
	}
}

func TestCallsEndWhenThePodsAreOutOfSight(t *testing.T) {
	c := newCrowd(t)
	c.mount(1, "pv", "nfs4", "dead:/")
	c.after(20 * time.Second)
	c.Health[facts.MountsProbe] = facts.Health{}
	if got := c.pass(); c.caller.alive() != nil || len(got.Remotes) != 1 {
		t.Errorf("helper %+v, with %+v", c.caller.alive(), got)
	}
}

func TestWhoIsCalled(t *testing.T) {
	n := newNode(t)
	n.Mounts.Volumes = []facts.VolumeMount{
		{PodDirUID: "uid", Path: "/sys", FSType: "nfs", Device: share},
		{PodDirUID: "unknown", Path: "/proc", FSType: "nfs", Device: facts.DeviceNumber{Minor: 51}},
	}
	n.Pods.Items[0].State = facts.PodLeaving
	if n.pass(); len(n.caller.helpers) > 0 {
		t.Fatal("a helper was started for pods that are leaving or gone")
	}
	n.Pods.Items[0].State = facts.PodStarted
	answered := func(got result) bool {
		return got.Calls.Working && n.remotes.byDevice[share].answered.Equal(n.now)
	}
	n.await(answered)
	if n.caller.lastID != 1 {
		t.Errorf("made %d calls", n.caller.lastID)
	}

	// As the OOM killer would.
	if err := n.caller.alive().process.Kill(); err != nil {
		t.Fatal(err)
	}
	n.pass()
	n.await(answered)

	n.Mounts.Volumes = nil
	n.await(func(result) bool { return len(n.caller.helpers) == 0 })
}
