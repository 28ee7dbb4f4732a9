package volumehealth

import (
	"slices"
	"time"
)

// A call that hangs holds a thread, and the kernel may never give it back. These bound the calls under way.
const (
	maxCalls = 24
	// maxHungCalls is the number of calls under way at which mounts that are known to hang get no more. The rest is kept for other mounts.
	maxHungCalls = 16
	// maxInline is for inline volumes, which any tenant can make hang.
	maxInline = 8
	// maxPerServer is for the mounts of one server. Half of it is kept for those that are not known to hang.
	maxPerServer = 6
)

const (
	// minCallTime is how long a call may run before it is ended to make room for others. It is longer than facts.HungAfter.
	minCallTime = 16 * time.Second
	// maxRotating bounds the helpers that are killed to make room. The rest of maxHelpers is for kills that unblock an unmount.
	maxRotating = 3
)

// callGroup identifies the calls that are likely to hang together.
type callGroup struct {
	server string
	inline bool
}

func (c *call) callGroup() callGroup {
	return callGroup{c.targets[0].server(), !slices.ContainsFunc(c.targets, func(target volume) bool { return !target.inline() })}
}

// load counts the calls under way: all of them, those on inline volumes, and those in one group.
type load struct {
	all, inline, inGroup int
	// stranded says that a call of the group is in a helper that was killed.
	stranded bool
}

func (c *caller) loadOn(l callGroup) load {
	result := load{all: len(c.calls)}
	for _, call := range c.calls {
		other := call.callGroup()
		if other.inline {
			result.inline++
		}
		if other == l {
			result.inGroup++
			result.stranded = result.stranded || call.helper.killed
		}
	}
	return result
}

func (c *caller) hasRoomFor(next *call) bool {
	l := next.callGroup()
	switch load := c.loadOn(l); {
	case load.all >= maxCalls, next.hangs && load.all >= maxHungCalls, l.inline && load.inline >= maxInline:
		return false
	case load.inGroup < maxPerServer/2:
		return true
	default:
		return !next.hangs && load.inGroup < maxPerServer
	}
}

// shouldRotate reports whether killing the helper would let a queued call start, and end only calls that have run for minCallTime.
func (c *caller) shouldRotate(now time.Time) bool {
	h := c.alive()
	if h == nil || len(c.helpers) >= maxRotating {
		return false
	}
	holds := false
	for _, call := range c.calls {
		if call.helper == h {
			if holds = true; now.Sub(call.since) < minCallTime {
				return false
			}
		}
	}
	return holds && slices.ContainsFunc(c.queue, func(next *call) bool { return !c.loadOn(next.callGroup()).stranded && !c.hasRoomFor(next) })
}

// byPriority puts first the mounts that are not known to hang, and then those that have gone longest without a call.
func byPriority(a, b *call) int {
	switch {
	case a.hangs == b.hangs:
		return a.previous.Compare(b.previous)
	case a.hangs:
		return 1
	default:
		return -1
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
