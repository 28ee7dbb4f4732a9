package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/internal/episode"
)

// queue decides which Event is written next. The Node's go first, and then the namespaces are served round robin.
type queue struct {
	budget Budget
	// namespaces has those that have had an Event lately, and served counts the Events of all.
	namespaces map[string]namespaceState
	served     uint64
}

type namespaceState struct {
	// order is the value of served at its last Event, which was at the time at.
	order uint64
	at    time.Time
	// pause follows an error that may concern this namespace alone, such as a rate limit on its Events.
	pause pause
}

// neverWaits reports whether the Event is the Node's first Warning about a finding, which the budget does not delay.
func neverWaits(event episode.Event) bool {
	return event.Target.IsNode() && event.Kind == episode.First
}

// next picks one of the pending Events, and moves its namespace to the back. It reports false if all must wait.
func (q *queue) next(pending []episode.Event, now time.Time) (episode.Event, bool) {
	maps.DeleteFunc(q.namespaces, func(_ string, s namespaceState) bool { return now.Sub(s.at) > episode.RenewAfter })
	type class struct {
		pool      *pool
		namespace string
		kind      episode.Kind
	}
	classOf := func(event episode.Event) class {
		return class{q.budget.poolFor(event, now), event.Target.Namespace, event.Kind}
	}
	waiting := map[class]int{}
	for _, event := range pending {
		waiting[classOf(event)]++
	}
	pending = slices.DeleteFunc(pending, func(event episode.Event) bool {
		c := classOf(event)
		return !q.allows(event, c.pool, waiting[c] <= c.pool.quietPods, now)
	})
	if len(pending) == 0 {
		return episode.Event{}, false
	}
	event := slices.MinFunc(pending, func(a, b episode.Event) int {
		return cmp.Or(cmp.Compare(q.place(a), q.place(b)), episode.Compare(a, b))
	})
	if !event.Target.IsNode() {
		q.serve(event, now)
	}
	return event, true
}

func (q *queue) allows(event episode.Event, p *pool, quiet bool, now time.Time) bool {
	switch {
	case event.Target.IsNode():
		return neverWaits(event) || p.has(0, now)
	case now.Before(q.namespaces[event.Target.Namespace].pause.until):
		return false
	case event.Kind == episode.First:
		return p.has(podGap, now) || (quiet && p.hasReserveFor(event.Target.Namespace, now))
	case quiet:
		return p.has(podGap, now)
	default:
		return p.has(podGap+p.headroom, now)
	}
}

func (q *queue) place(event episode.Event) uint64 {
	if event.Target.IsNode() {
		return 0
	}
	return 1 + q.namespaces[event.Target.Namespace].order
}

func (q *queue) serve(event episode.Event, now time.Time) {
	namespace := event.Target.Namespace
	if p := q.budget.poolFor(event, now); !p.has(podGap, now) {
		p.drawReserve(namespace, now)
	}
	q.served++
	q.namespaces[namespace] = namespaceState{order: q.served, at: now, pause: q.namespaces[namespace].pause}
}

// charge must be called for each request that an Event takes.
func (q *queue) charge(event episode.Event, now time.Time) {
	if neverWaits(event) {
		q.budget.count(now)
	} else {
		q.budget.poolFor(event, now).charge(now)
	}
}

// noteOutcome pauses a namespace after an error, for longer each time. nil ends the pause.
func (q *queue) noteOutcome(namespace string, err error, now time.Time) {
	state := q.namespaces[namespace]
	state.pause.noteOutcome(err, now)
	q.namespaces[namespace] = state
}
