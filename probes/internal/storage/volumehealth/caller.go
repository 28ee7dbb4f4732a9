package volumehealth

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/volumehealth/mounthelper"
)

const (
	// maxHelpers bounds the helper processes. It includes those that were killed but cannot exit, because a call of theirs hangs.
	maxHelpers = 6
	// maxStartDelay is how long a helper may take to begin a call.
	maxStartDelay = 20 * time.Second
)

// call is one request to a helper. A filesystem has at most one.
type call struct {
	id int
	// targets are the volumes that have yet to answer. The first is being called.
	targets []volume
	stat    bool
	// hangs says that the last call on this filesystem got no answer.
	hangs bool
	// previous is when the last call on this filesystem began.
	previous time.Time

	helper *helper
	// thread is 0 until the helper has begun.
	thread int
	// since is when the request was sent or, if later, its last answer was taken.
	since time.Time
}

type answer struct {
	volume
	errno syscall.Errno
	space space
}

// caller makes calls on mounts. The calls share one helper process, since a thread costs a hundredth of what a process does.
type caller struct {
	// executable is this program.
	executable string
	// root is the path by which the helper reaches the kubelet's /.
	root  string
	calls map[facts.DeviceNumber]*call
	// queue holds the calls that wait for room, and answers holds the answers that no pass has collected yet.
	queue   []*call
	answers []answer
	// wake is signalled when a helper has answered or exited.
	wake chan struct{}
	// helpers are oldest first. Only the last can be alive.
	helpers []*helper
	lastID  int
	// rotated is the last pass that killed a helper so that other mounts could be called.
	rotated time.Time
	// failed says that a helper died or stalled, and that none has answered since.
	failed bool
	closed bool
}

// collect returns the new answers. It ends the calls that could block an unmount, or that have kept others waiting for too long.
func (c *caller) collect(mounted volumes, now time.Time) []answer {
	c.reap(now)
	for _, call := range c.calls {
		switch h := call.helper; {
		case h.killed:
		case len(c.helpers) == maxHelpers: // There would be no room for a new helper.
		case call.thread == 0 && now.Sub(call.since) > maxStartDelay:
			c.failed = true
			h.kill()
		case slices.ContainsFunc(call.targets, func(target volume) bool { return !mounted.mayCall(target) }):
			h.kill() // Only a fatal signal ends a wait for NFS.
		}
	}
	if c.shouldRotate(now) {
		c.alive().kill()
		c.rotated = now
	}
	answers := c.answers
	c.answers = nil
	return answers
}

// reap forgets the calls and the helpers that have ended.
func (c *caller) reap(now time.Time) {
	c.takeAnswers(now)
	for device, call := range c.calls {
		switch h := call.helper; {
		case h.exited.Load():
			c.failed = c.failed || !h.killed
			delete(c.calls, device)
		case h.killed && !h.hasThread(call.thread):
			delete(c.calls, device)
		}
	}
	c.helpers = slices.DeleteFunc(c.helpers, func(h *helper) bool {
		exited := h.exited.Load()
		if exited {
			_ = h.requests.Close()
		}
		return exited
	})
}

func (c *caller) takeAnswers(now time.Time) {
	byID := make(map[int]*call, len(c.calls))
	for _, call := range c.calls {
		byID[call.id] = call
	}
	for _, h := range c.helpers {
		for _, r := range h.take() {
			c.failed = false
			switch call := byID[r.ID]; {
			case call == nil:
			case r.Thread != 0:
				call.thread = r.Thread
			default:
				target := call.targets[0]
				c.answers = append(c.answers, answer{volume: target, errno: r.Errno, space: space(r.Space)})
				if call.targets, call.since = call.targets[1:], now; len(call.targets) == 0 {
					delete(c.calls, target.Device)
				}
			}
		}
	}
}

// start replaces the queue with the due calls, leaving out each filesystem that has one under way, and makes as many as there is room for.
// An error means that some volumes go unchecked.
func (c *caller) start(mounts facts.Mounts, due []*call, now time.Time) error {
	due = slices.DeleteFunc(due, func(call *call) bool { return c.calls[call.targets[0].Device] != nil })
	if c.queue = nil; len(due) > 0 {
		// Without this, every call would fail at once, and that would be taken for an answer.
		if _, err := os.Stat(filepath.Join(mounts.Root, mounts.Dir, "pods")); errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("cannot reach the kubelet's mounts; run as root, with the capability SYS_PTRACE: %w", err)
		}
	}
	slices.SortStableFunc(due, byPriority)
	c.root, c.queue = mounts.Root, due
	if err := c.advance(now); err != nil {
		return fmt.Errorf("cannot use the helper process that checks mounts: %w", err)
	}
	switch {
	case c.failed:
		return errors.New("the helper process that checks mounts has died or stalled; check the pod's limits on memory and processes")
	case len(c.queue) > 0 && len(c.calls) >= maxCalls && (c.alive() == nil || len(c.helpers) >= maxRotating) && !c.rotated.Equal(now):
		return fmt.Errorf("%d calls on mounts hang and cannot be ended, which is the limit, so other mounts go unchecked; mend those that hang", maxCalls)
	}
	return nil
}

// advance makes each queued call that there is room for.
func (c *caller) advance(now time.Time) (err error) {
	c.queue = slices.DeleteFunc(c.queue, func(next *call) bool {
		if c.closed || err != nil || !c.hasRoomFor(next) {
			return false
		}
		err = c.send(next, now)
		return err == nil
	})
	return err
}

func (c *caller) send(call *call, now time.Time) error {
	if c.alive() == nil {
		if len(c.helpers) >= maxHelpers {
			return errors.New("too many earlier ones are held by mounts that hang")
		}
		h, err := startHelper(c.executable, c.wake)
		if err != nil {
			return err
		}
		c.helpers = append(c.helpers, h)
	}
	c.lastID++
	call.id, call.helper, call.since = c.lastID, c.alive(), now
	req := mounthelper.Request{ID: call.id, Stat: call.stat, AskMetadata: call.targets[0].isCephFS()}
	for _, target := range call.targets {
		req.Paths = append(req.Paths, filepath.Join(c.root, target.Path))
	}
	if err := call.helper.send(req); err != nil {
		call.helper.kill()
		return err
	}
	c.calls[call.targets[0].Device] = call
	return nil
}

func (c *caller) alive() *helper {
	if n := len(c.helpers); n > 0 && !c.helpers[n-1].killed {
		return c.helpers[n-1]
	}
	return nil
}

// stopIfIdle kills the helper if it has no call under way.
func (c *caller) stopIfIdle() {
	h := c.alive()
	for _, call := range c.calls {
		if call.helper == h {
			return
		}
	}
	if c.failed = false; h != nil {
		h.kill()
	}
}

func (c *caller) close() {
	c.closed = true
	c.abandon()
}

// abandon ends the calls under way, and drops those that wait.
func (c *caller) abandon() {
	c.queue = nil
	if h := c.alive(); h != nil {
		h.kill()
	}
}
