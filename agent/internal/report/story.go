package report

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// repeats are episodes of one finding that ended before the Node's Warning could tell of them.
type repeats struct {
	count int32
	// since and found are the first one's, and until is the end of the last.
	since, found, until time.Time
}

// String is a sentence to append to a message. It is empty if there were none.
func (r repeats) String() string {
	if r.count == 0 {
		return ""
	}
	times := "once"
	if r.count > 1 {
		times = fmt.Sprintf("%d times", r.count)
	}
	return fmt.Sprintf(" (It also happened %s before, between %s and %s.)",
		times, r.since.UTC().Format(time.RFC3339), r.until.UTC().Format(time.RFC3339))
}

func (r repeats) and(e *episode) repeats {
	if r.count == 0 {
		r.since, r.found = e.since, e.found
	}
	r.count++
	r.until = e.absent
	return r
}

// foldUntold makes e speak for the episode before it, if that is still untold. They would
// share an Event anyway, and a finding that comes and goes must not crowd out the others.
func (l *ledger) foldUntold(e *episode) {
	i := slices.IndexFunc(l.episodes, func(old *episode) bool {
		return old.ended && old.announced && len(old.warned) == 0 && causeOf(old.finding) == causeOf(e.finding)
	})
	if i < 0 {
		return
	}
	e.earlier = l.episodes[i].earlier.and(l.episodes[i])
	l.episodes = slices.Delete(l.episodes, i, i+1)
}

// notePods keeps joined to the pods that the finding has now, and forgets those that left it so long ago that their Warning has expired.
func (e *episode) notePods(now time.Time) {
	joined := make(map[target]time.Time, len(e.finding.Pods))
	for _, pod := range e.finding.Pods {
		at, ok := e.joined[target(pod.PodRef)]
		if !ok {
			at = now
		}
		joined[target(pod.PodRef)] = at
	}
	e.joined = joined
	maps.DeleteFunc(e.warned, func(t target, last written) bool {
		_, stays := joined[t]
		return !stays && t != nodeTarget && now.Sub(last.at) > eventLifetime
	})
}

// occurrences gives an Event the times at which the agent saw what it tells, however late it is written.
func (n notice) occurrences() (first, last time.Time, count int32) {
	switch e := n.episode; {
	case n.resolved:
		return e.absent, e.absent, 1
	case n.target != nodeTarget:
		return e.joined[n.target], e.seen, 1
	case e.earlier.count > 0 && !e.warned[nodeTarget].since.Equal(e.since):
		return e.earlier.found, e.seen, 1 + e.earlier.count
	default:
		return e.found, e.seen, 1
	}
}
