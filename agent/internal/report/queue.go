package report

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// queue decides which Event goes next. The Node's go first, and then the namespaces take turns.
type queue struct {
	budget Budget
	// turns holds the namespaces that have had an Event lately, and taken counts all their turns.
	turns map[string]turn
	taken uint64
}

type turn struct {
	number uint64
	at     time.Time
	// pause follows an error that may be the namespace's alone, such as from a rate limit on its Events.
	pause backoff
}

// next takes the turn of the Event that it returns. It reports false if all that are owed must wait.
func (q *queue) next(owed []notice, now time.Time) (notice, bool) {
	maps.DeleteFunc(q.turns, func(_ string, t turn) bool { return now.Sub(t.at) > recountAfter })
	type class struct {
		pool      *pool
		namespace string
		kind      kind
	}
	classOf := func(n notice) class {
		return class{q.budget.poolFor(n.episode.finding, now), n.target.Namespace, n.kind}
	}
	waiting := map[class]int{}
	for _, n := range owed {
		waiting[classOf(n)]++
	}
	owed = slices.DeleteFunc(owed, func(n notice) bool {
		c := classOf(n)
		return !q.mayGo(n, c.pool, waiting[c] <= c.pool.quietPods, now)
	})
	if len(owed) == 0 {
		return notice{}, false
	}
	n := slices.MinFunc(owed, q.compare)
	if n.target != nodeTarget {
		q.takeTurn(n, now)
	}
	return n, true
}

func (q *queue) mayGo(n notice, p *pool, quiet bool, now time.Time) bool {
	switch pause := q.turns[n.target.Namespace].pause; {
	case n.target == nodeTarget:
		return n.neverWaits() || p.has(0, now)
	case pause.isOn(now):
		return false
	case n.kind == news:
		return p.has(podGap, now) || (quiet && p.hasReserveFor(n.target.Namespace, now))
	case quiet:
		return p.has(podGap, now)
	default:
		return p.has(podGap+p.cushion, now)
	}
}

// compare orders a namespace's Events too: news first, and of that the cause that has told the fewest pods.
// The past goes in the order that it ended, and upkeep to the Warning that would expire first.
func (q *queue) compare(a, b notice) int {
	place := func(n notice) uint64 {
		if n.target == nodeTarget {
			return 0
		}
		return 1 + q.turns[n.target.Namespace].number
	}
	return cmp.Or(
		cmp.Compare(place(a), place(b)),
		cmp.Compare(a.kind, b.kind),
		a.episode.absent.Compare(b.episode.absent),
		cmp.Compare(a.episode.podsWarned(), b.episode.podsWarned()),
		a.episode.warned[a.target].at.Compare(b.episode.warned[b.target].at),
	)
}

func (q *queue) takeTurn(n notice, now time.Time) {
	namespace := n.target.Namespace
	if p := q.budget.poolFor(n.episode.finding, now); !p.has(podGap, now) {
		p.drawReserve(namespace, now)
	}
	q.taken++
	q.turns[namespace] = turn{number: q.taken, at: now, pause: q.turns[namespace].pause}
}

// charge is for each request that an Event takes.
func (q *queue) charge(n notice, now time.Time) {
	if n.neverWaits() {
		q.budget.count(now)
	} else {
		q.budget.poolFor(n.episode.finding, now).charge(now)
	}
}

// pauseAfter pauses a namespace for longer after each error. nil ends that.
func (q *queue) pauseAfter(err error, namespace string, now time.Time) {
	t := q.turns[namespace]
	if err == nil {
		t.pause = backoff{}
	} else {
		t.pause.extend(err, now)
	}
	q.turns[namespace] = t
}
