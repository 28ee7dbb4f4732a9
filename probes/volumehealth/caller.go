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
	// maxCalls bounds the helpers' threads. Inline volumes, which any tenant can make hang, get half.
	maxCalls = 256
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
	helper  *helper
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
	calls      map[facts.DeviceNumber]*call
	// helpers are oldest first. Only the last can be alive.
	helpers []*helper
	lastID  int
	// lost says that a helper died or went deaf, and that none has answered since.
	lost   bool
	closed bool
}

// collect returns the new answers, and gives up the calls that could be in the way of an unmount.
func (c *caller) collect(mounted volumes, now time.Time) []answer {
	answers := c.takeAnswers(now)
	for device, call := range c.calls {
		switch h := call.helper; {
		case h.exited.Load():
			c.lost = c.lost || !h.killed
			delete(c.calls, device)
		case h.killed:
			if !h.hasThread(call.thread) {
				delete(c.calls, device)
			}
		case len(c.helpers) == maxHelpers: // There would be no room for its successor.
		case call.thread == 0 && now.Sub(call.since) > deafAfter:
			c.lost = true
			h.kill()
		case slices.ContainsFunc(call.targets, func(target volume) bool { return !mounted.mayCall(target) }):
			h.kill() // Only a fatal signal ends a wait for NFS.
		}
	}
	c.helpers = slices.DeleteFunc(c.helpers, func(h *helper) bool {
		exited := h.exited.Load()
		if exited {
			_ = h.requests.Close()
		}
		return exited
	})
	return answers
}

func (c *caller) takeAnswers(now time.Time) []answer {
	byID := make(map[int]*call, len(c.calls))
	for _, call := range c.calls {
		byID[call.id] = call
	}
	var answers []answer
	for _, h := range c.helpers {
		for _, r := range h.take() {
			c.lost = false
			switch call := byID[r.ID]; {
			case call == nil:
			case r.Thread != 0:
				call.thread = r.Thread
			default:
				target := call.targets[0]
				answers = append(answers, answer{volume: target, errno: r.Errno})
				if call.targets, call.since = call.targets[1:], now; len(call.targets) == 0 {
					delete(c.calls, target.Device)
				}
			}
		}
	}
	return answers
}

// start makes each of the calls whose filesystem has none. An error means that some volumes go unchecked.
func (c *caller) start(mounts facts.Mounts, due []*call, now time.Time) error {
	due = slices.DeleteFunc(due, func(call *call) bool { return c.calls[call.targets[0].Device] != nil })
	if len(due) > 0 {
		// Without this, every call would fail at once, and pass for an answer.
		if _, err := os.Stat(filepath.Join(mounts.Root, mounts.Dir, "pods")); errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("cannot reach the kubelet's mounts; run as root, with the capability SYS_PTRACE: %w", err)
		}
	}
	var err error
	for _, call := range due {
		inline := !slices.ContainsFunc(call.targets, func(target volume) bool { return !target.inline })
		switch {
		case c.closed, inline && len(c.calls) >= maxCalls/2:
		case len(c.calls) >= maxCalls:
			err = fmt.Errorf("%d calls on mounts are under way, which is the limit, so other mounts go unchecked; mend those that hang", maxCalls)
		default:
			if err := c.send(mounts.Root, call, now); err != nil {
				return fmt.Errorf("cannot use the helper process that checks mounts: %w", err)
			}
		}
	}
	if err == nil && c.lost {
		return errors.New("the helper process that checks mounts has died or stalled; check the pod's limits on memory and processes")
	}
	return err
}

func (c *caller) send(root string, call *call, now time.Time) error {
	if c.alive() == nil {
		if len(c.helpers) >= maxHelpers {
			return errors.New("too many earlier ones are held by mounts that hang")
		}
		h, err := startHelper(c.executable)
		if err != nil {
			return err
		}
		c.helpers = append(c.helpers, h)
	}
	c.lastID++
	call.id, call.helper, call.since = c.lastID, c.alive(), now
	req := request{ID: call.id, Stat: call.stat}
	for _, target := range call.targets {
		req.Paths = append(req.Paths, filepath.Join(root, target.Path))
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
	if h := c.alive(); h != nil {
		h.kill()
	}
}
