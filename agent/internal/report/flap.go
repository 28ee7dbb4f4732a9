package report

import (
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const (
	// A cause flaps once it has returned flapReturns times in a row, each within flapMemory of its end.
	flapReturns = 2
	flapMemory  = 10 * time.Minute
	// flapHold is how long such a cause must stay away to get its Resolved.
	flapHold = 2 * time.Minute
)

// cause is what the episodes of one finding have in common.
type cause struct {
	reason  diagnose.Reason
	subject string
}

func causeOf(f diagnose.Finding) cause { return cause{f.Reason, f.Subject} }

// streak counts a cause's episodes, up to the end of the last.
type streak struct {
	episodes int
	ended    time.Time
}

// holdsItsEnd bounds the Events of a cause that flaps. It is the Resolved that waits,
// so that the last word on an object is never that a trouble which is there has ended.
func (e *episode) holdsItsEnd(now time.Time) bool {
	return e.ended && e.returns >= flapReturns && len(e.warned) > 0 && now.Sub(e.absent) < flapHold
}

// takeOverWarnings gives e those on its objects that earlier episodes of its cause have yet to resolve.
func (l *ledger) takeOverWarnings(e *episode) {
	for _, old := range l.episodes {
		if !old.ended || causeOf(old.finding) != causeOf(e.finding) {
			continue
		}
		for _, target := range e.targets() {
			last, ok := old.warned[target]
			if !ok || old.closed[target] {
				continue
			}
			e.warned[target], old.closed[target] = last, true
			if target == nodeTarget && !last.since.Equal(old.since) {
				e.earlier = old.earlier.and(old)
			}
		}
	}
}
