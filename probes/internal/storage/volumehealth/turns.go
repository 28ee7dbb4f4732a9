package volumehealth

import (
	"slices"
	"time"
)

// A call that hangs holds a thread, and the kernel may never give it back. These bound the calls under way.
const (
	maxCalls = 24
	// maxRecalls stops calls on mounts that are known to hang, which leaves the rest for those that are not.
	maxRecalls = 16
	// maxInline is for inline volumes, which any tenant can make hang.
	maxInline = 8
	// serverShare is for one server. Half of it is kept for mounts with no sign of a hang.
	serverShare = 6
)

const (
	// turn is how long a call may keep others waiting. It is longer than a slow mount may take without being called hung.
	turn = 16 * time.Second
	// maxRotating leaves the rest of maxHelpers for the kills that let a pod go.
	maxRotating = 3
)

// A lane is the calls that are likely to hang together.
type lane struct {
	server string
	inline bool
}

func (c *call) lane() lane {
	return lane{c.targets[0].server(), !slices.ContainsFunc(c.targets, func(target volume) bool { return !target.inline() })}
}

// load is what is under way, as it bears on one lane.
type load struct {
	all, inline, inLane int
	// stranded says that a call of the lane is in a helper that was killed.
	stranded bool
}

func (c *caller) loadOn(l lane) load {
	result := load{all: len(c.calls)}
	for _, call := range c.calls {
		other := call.lane()
		if other.inline {
			result.inline++
		}
		if other == l {
			result.inLane++
			result.stranded = result.stranded || call.helper.killed
		}
	}
	return result
}

func (c *caller) hasRoomFor(next *call) bool {
	l := next.lane()
	switch load := c.loadOn(l); {
	case load.all >= maxCalls, next.hangs && load.all >= maxRecalls, l.inline && load.inline >= maxInline:
		return false
	case load.inLane < serverShare/2:
		return true
	default:
		return !next.hangs && load.inLane < serverShare
	}
}

// shouldRotate reports whether killing the helper would end only calls that have had their turn, and let another start.
func (c *caller) shouldRotate(now time.Time) bool {
	h := c.alive()
	if h == nil || len(c.helpers) >= maxRotating {
		return false
	}
	holds := false
	for _, call := range c.calls {
		if call.helper == h {
			if holds = true; now.Sub(call.since) < turn {
				return false
			}
		}
	}
	return holds && slices.ContainsFunc(c.queue, func(next *call) bool { return !c.loadOn(next.lane()).stranded && !c.hasRoomFor(next) })
}

// inTurn puts the mounts with no sign of a hang first, and then those that have gone longest without a call.
func inTurn(a, b *call) int {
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
