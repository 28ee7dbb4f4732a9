package episode

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/internal/words"
)

const (
	// A finding flaps once it has returned flapReturns times in a row, each within flapMemory of its end.
	flapReturns = 2
	flapMemory  = 10 * time.Minute
	// flapHold is how long such a finding must stay away to get its Resolved.
	flapHold = 2 * time.Minute
)

// streak counts the episodes of one finding that followed each other closely, and has the end of the last.
type streak struct {
	episodes int
	ended    time.Time
}

// delaysResolved bounds the Events of a finding that flaps. The Resolved is delayed and
// not the Warning, so that an object never looks resolved while the problem is there.
func (e *Episode) delaysResolved(now time.Time) bool {
	return e.returns >= flapReturns && len(e.warnings) > 0 && now.Sub(e.absent) < flapHold
}

// takeOverWarnings gives e the Warnings on its objects that earlier episodes of its finding have yet to resolve.
func (t *Tracker) takeOverWarnings(e *Episode) {
	for _, old := range t.episodes {
		if old.phase != ended || keyOf(old.finding) != keyOf(e.finding) {
			continue
		}
		for _, target := range e.targets() {
			last, ok := old.warnings[target]
			if !ok || old.closed[target] {
				continue
			}
			e.warnings[target], old.closed[target] = last, true
			if target.IsNode() && !last.Since.Equal(old.since) {
				e.earlier = old.withEarlier()
			}
		}
	}
}

// mergeUnreported merges into e an earlier episode of its finding that has had no Event.
// The two would share an Event anyway, and a finding that comes and goes must not crowd out the others.
func (t *Tracker) mergeUnreported(e *Episode) {
	i := slices.IndexFunc(t.episodes, func(old *Episode) bool {
		return old.phase == ended && len(old.warnings) == 0 && keyOf(old.finding) == keyOf(e.finding)
	})
	if i >= 0 {
		e.earlier = t.episodes[i].withEarlier()
		t.episodes = slices.Delete(t.episodes, i, i+1)
	}
}

// repeats sums up episodes of one finding that have ended.
type repeats struct {
	count int32
	// since and announcedAt are those of the first, and until is the end of the last.
	since, announcedAt, until time.Time
}

// withEarlier sums up an ended episode and those that were merged into it.
func (e *Episode) withEarlier() repeats {
	r := e.earlier
	if r.count == 0 {
		r.since, r.announcedAt = e.since, e.announcedAt
	}
	r.count, r.until = r.count+1, e.absent
	return r
}

// String returns a sentence to append to a message. It is empty if there were no repeats.
func (r repeats) String() string {
	if r.count == 0 {
		return ""
	}
	times := "once"
	if r.count > 1 {
		times = fmt.Sprintf("%d times", r.count)
	}
	return fmt.Sprintf("(Also %s between %s and %s.)", times, words.Clock(r.since), words.Clock(r.until))
}
