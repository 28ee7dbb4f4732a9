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
)

const (
	// maxHelpers counts those that were killed, and are kept in memory by a call that the kernel will not give up.
	maxHelpers = 6
	// deafAfter is how long a helper may take to begin a call.
	deafAfter = 20 * time.Second
)

// call is one request to a helper. A filesystem has at most one.
type call struct {
	id int
	// targets are those yet to answer. The first is being called.
	targets []volume
	stat    bool
	// hangs says that the filesystem's last call got no answer.
	hangs bool
	// previous is when its last call began.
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
}

// caller makes calls on mounts. They share one helper, since a thread costs a hundredth of a process.
type caller struct {
	executable string
	// root is the kubelet's /.
	root  string
	calls map[facts.DeviceNumber]*call
	// queue holds the calls that wait for room, and answers those that no pass has taken.
	queue   []*call
	answers []answer
	// news is signalled when a helper has answered or exited.
	news chan struct{}
	// helpers are oldest first. Only the last can be alive.
	helpers []*helper
	lastID  int
	// rotated is the last pass that killed a helper to give other mounts a turn.
	rotated time.Time
	// lost says that a helper died or went deaf, and that none has answered since.
	lost   bool
	closed bool
}

// collect returns the new answers. It gives up the calls that could be in the way of an unmount, or that have had their turn.
func (c *caller) collect(mounted volumes, now time.Time) []answer {
	c.settle(now)
	for _, call := range c.calls {
		switch h := call.helper; {
		case h.killed:
		case len(c.helpers) == maxHelpers: // There would be no room for its successor.
		case call.thread == 0 && now.Sub(call.since) > deafAfter:
			c.lost = true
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

// settle forgets the calls and the helpers that have ended.
func (c *caller) settle(now time.Time) {
	c.takeAnswers(now)
	for device, call := range c.calls {
		switch h := call.helper; {
		case h.exited.Load():
			c.lost = c.lost || !h.killed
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
			c.lost = false
			switch call := byID[r.ID]; {
			case call == nil:
			case r.Thread != 0:
				call.thread = r.Thread
			default:
				target := call.targets[0]
				c.answers = append(c.answers, answer{volume: target, errno: r.Errno})
				if call.targets, call.since = call.targets[1:], now; len(call.targets) == 0 {
					delete(c.calls, target.Device)
				}
			}
		}
	}
}

// start replaces the queue with the calls whose filesystem has none, and makes those that it has room for.
// An error means that some volumes go unchecked.
func (c *caller) start(mounts facts.Mounts, due []*call, now time.Time) error {
	due = slices.DeleteFunc(due, func(call *call) bool { return c.calls[call.targets[0].Device] != nil })
	if c.queue = nil; len(due) > 0 {
		// Without this, every call would fail at once, and pass for an answer.
		if _, err := os.Stat(filepath.Join(mounts.Root, mounts.Dir, "pods")); errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("cannot reach the kubelet's mounts; run as root, with the capability SYS_PTRACE: %w", err)
		}
	}
	slices.SortStableFunc(due, inTurn)
	c.root, c.queue = mounts.Root, due
	if err := c.advance(now); err != nil {
		return fmt.Errorf("cannot use the helper process that checks mounts: %w", err)
	}
	switch {
	case c.lost:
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
		h, err := startHelper(c.executable, c.news)
		if err != nil {
			return err
		}
		c.helpers = append(c.helpers, h)
	}
	c.lastID++
	call.id, call.helper, call.since = c.lastID, c.alive(), now
	req := request{ID: call.id, Stat: call.stat}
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

// retireIfIdle is for a node that has nothing more to call.
func (c *caller) retireIfIdle() {
	h := c.alive()
	for _, call := range c.calls {
		if call.helper == h {
			return
		}
	}
	if c.lost = false; h != nil {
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
