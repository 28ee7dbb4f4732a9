package volumehealth

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/volumehealth/mounthelper"
)

// crowd is a node with many mounts, whose helpers only read their requests. The test answers for them, or does not.
type crowd struct {
	*node
	// answers is by Device.Minor. The other mounts hang.
	answers map[int]syscall.Errno
	// undying makes a call that hangs outlast its helper.
	undying bool
	// most is the highest number of calls that were under way.
	most int
}

func newCrowd(t *testing.T) *crowd {
	c := &crowd{node: newNode(t), answers: map[int]syscall.Errno{}}
	c.Pods.Items[0].Volumes = []facts.Volume{{Name: "inline"}}
	c.caller.executable = c.root + "/mute"
	if err := os.WriteFile(c.caller.executable, []byte("#!/bin/sh\nwhile read -r _; do :; done\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	return c
}

// mount returns the minor of the last mount. In source, # stands for it.
func (c *crowd) mount(count int, name, fsType, source string) int {
	for range count {
		minor := len(c.Mounts.Volumes)
		c.Mounts.Volumes = append(c.Mounts.Volumes, facts.VolumeMount{
			PodDirUID: "uid", Name: name, Path: fmt.Sprint("/", minor), Device: facts.DeviceNumber{Minor: minor},
			FSType: fsType, Source: strings.ReplaceAll(source, "#", fmt.Sprint(minor)),
		})
	}
	return len(c.Mounts.Volumes) - 1
}

// after runs the passes of a stretch of time, and returns what the last says of each mount.
func (c *crowd) after(stretch time.Duration) (byMinor map[int]facts.Remote, calls facts.Health) {
	var got result
	for end := c.now.Add(stretch); c.now.Before(end); {
		got = c.pass()
		c.reap()
		for c.answer() {
			c.advance(c.now)
		}
	}
	byMinor = map[int]facts.Remote{}
	for _, remote := range got.Remotes {
		byMinor[remote.Device.Minor] = remote
	}
	return byMinor, got.Calls
}

// reap waits for the helpers that were killed. An undying one is replaced by this process, which has a thread of its pid.
func (c *crowd) reap() {
	for i, h := range c.caller.helpers {
		if !h.killed || h.process.Pid == os.Getpid() {
			continue
		}
		for !h.exited.Load() {
			<-c.caller.wake
		}
		if !c.undying {
			continue
		}
		c.caller.helpers[i] = &helper{killed: true, process: &os.Process{Pid: os.Getpid()}}
		for _, call := range c.caller.calls {
			if call.helper == h {
				call.helper, call.thread = c.caller.helpers[i], os.Getpid()
			}
		}
	}
	c.advance(c.now)
}

func (c *crowd) answer() (answered bool) {
	c.most = max(c.most, len(c.caller.calls))
	for device, call := range c.caller.calls {
		if call.thread != 0 {
			continue
		}
		call.thread = 1
		if errno, ok := c.answers[device.Minor]; ok {
			call.helper.replies, answered = append(call.helper.replies, mounthelper.Reply{ID: call.id, Errno: errno}), true
		}
	}
	return answered
}

func count(remotes map[int]facts.Remote) (called, inferred int) {
	for _, remote := range remotes {
		switch {
		case remote.Inferred:
			inferred++
		case !remote.SilentSince.IsZero():
			called++
		}
	}
	return called, inferred
}

func TestADeadServerTakesOnlyItsShare(t *testing.T) {
	c := newCrowd(t)
	c.mount(50, "pv", "nfs4", "dead:/#")
	stale := c.mount(1, "pv", "nfs4", "other:/#")
	c.answers[stale] = syscall.ESTALE
	got, _ := c.after(8 * time.Second)
	if called, inferred := count(got); called != maxPerServer || called+inferred != 50 || len(got[stale].Stale) == 0 {
		t.Errorf("at first %d called and %d inferred, and of the other server %+v", called, inferred, got[stale])
	}
	got, health := c.after(5 * time.Minute)
	if called, _ := count(got); called != 50 || c.most > maxPerServer+1 || !health.Working {
		t.Errorf("in turn %d called, at most %d at once: %+v", called, c.most, health)
	}

	for minor := range 50 {
		c.answers[minor] = 0
	}
	got, _ = c.after(minCallTime + 8*time.Second)
	if called, inferred := count(got); called+inferred > 0 {
		t.Errorf("once it answers, %d called and %d inferred", called, inferred)
	}
}

func TestAStoppingPodsShareHangsWithItsServer(t *testing.T) {
	c := newCrowd(t)
	c.Pods.Items = append(c.Pods.Items, facts.Pod{PodRef: facts.PodRef{UID: "leaving"}, DirUID: "leaving", State: facts.PodLeaving})
	c.mount(1, "pv", "nfs4", "dead:/#")
	same, other := c.mount(1, "pv", "nfs", "dead:/#"), c.mount(1, "pv", "nfs", "other:/#")
	c.Mounts.Volumes[same].PodDirUID, c.Mounts.Volumes[other].PodDirUID = "leaving", "leaving"
	if got, _ := c.after(8 * time.Second); !got[same].Inferred || !got[other].SilentSince.IsZero() {
		t.Errorf("got %+v", got)
	}

	before, _ := c.after(20 * time.Second)
	c.block(sleeper{pid: 300, wchan: "rpc_wait_bit_killable", call: unix.SYS_STATFS, path: c.Mounts.Volumes[same].Path})
	var got map[int]facts.Remote
	for range 15 {
		if got, _ = c.after(4 * time.Second); c.now.Sub(got[same].SilentSince) < facts.HungAfter || got[same].SilentSince.Before(before[same].SilentSince) {
			t.Fatalf("at %v, once its unmount waits: %+v", c.now, got[same])
		}
	}
	if got[same].Inferred {
		t.Errorf("its own wait was never seen: %+v", got[same])
	}
}

func TestNothingIsInferredOfAServerThatAnswers(t *testing.T) {
	c := newCrowd(t)
	c.mount(50, "pv", "nfs4", "filer:/#")
	for minor := 10; minor < 50; minor++ {
		c.answers[minor] = 0
	}
	c.after(time.Minute)
	for range 20 {
		got, _ := c.after(4 * time.Second)
		for minor := 10; minor < 50; minor++ {
			if remote, ok := got[minor]; ok {
				t.Fatalf("a mount that answers: %+v", remote)
			}
		}
	}
}

func TestFiftyDeadServersHideNoOther(t *testing.T) {
	c := newCrowd(t)
	c.mount(50, "pv", "nfs4", "dead-#:/")
	got, health := c.after(time.Minute)
	if called, _ := count(got); called != 50 || c.most > maxCalls || !health.Working {
		t.Errorf("%d called, at most %d at once: %+v", called, c.most, health)
	}
	hung, stale := c.mount(1, "pv", "nfs4", "hung:/"), c.mount(1, "pv", "nfs4", "stale:/")
	c.answers[stale] = syscall.ESTALE
	if got, _ = c.after(8 * time.Second); got[hung].SilentSince.IsZero() || len(got[stale].Stale) == 0 {
		t.Errorf("got %+v and %+v", got[hung], got[stale])
	}
}

func TestCallsThatNeverEndAreCapped(t *testing.T) {
	for name, want := range map[string]int{"inline": maxInline, "pv": maxCalls} {
		c := newCrowd(t)
		c.undying = true
		c.mount(50, name, "nfs4", "dead-#:/")
		_, health := c.after(5 * time.Minute)
		// A tenant cannot make the probe fail.
		if c.most != want || strings.Contains(health.Failure, "limit") != (name == "pv") || slices.ContainsFunc(c.caller.helpers, func(h *helper) bool { return !h.killed }) {
			t.Errorf("%s: %d calls in %d helpers: %+v", name, c.most, len(c.caller.helpers), health)
		}
	}
}
