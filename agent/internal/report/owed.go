package report

import (
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// eventLifetime is how long an apiserver keeps an Event by default, and recountAfter keeps it from expiring.
	eventLifetime = time.Hour
	recountAfter  = 20 * time.Minute
	// rewordEventAfter spaces out the updates of an Event whose message has changed.
	rewordEventAfter = 5 * time.Minute
	// returnAfter spaces out those of the Node's Warning, for a cause that returns before its Resolved.
	returnAfter = time.Minute
)

// target is the object of an Event: a pod, or the Node.
type target facts.PodRef

var nodeTarget target

// written is an Event as it was last stored.
type written struct {
	words
	// since is the start of the episode that it tells of, and at is its lastTimestamp.
	since, at time.Time
	count     int32
}

// kind orders the Events that are owed on the Node, or in one namespace.
type kind int

const (
	// news is the first Warning on an object, of a finding that lasts.
	news kind = iota
	// past is a Resolved, or the Warning of a finding that has ended.
	past
	// upkeep renews a Warning that stands.
	upkeep
)

// notice is an Event that is owed.
type notice struct {
	words
	episode  *episode
	target   target
	resolved bool
	since    time.Time
	kind     kind
}

func (n notice) neverWaits() bool { return n.target == nodeTarget && n.kind == news }

// owed lists the Events that have yet to be written, or are due to be counted again.
func (l *ledger) owed(now time.Time) (owed []notice) {
	for _, e := range l.episodes {
		if !e.holdsItsEnd(now) {
			owed = append(owed, e.owed(now)...)
		}
	}
	return owed
}

func (e *episode) owed(now time.Time) []notice {
	switch {
	case !e.announced:
		return nil
	case !e.ended:
		return e.owedWarnings(now)
	case len(e.warned) == 0:
		// It came and went while nothing could be written. Its main Event still tells of it.
		targets := e.targets()
		if len(targets) == 0 {
			return nil
		}
		return []notice{e.warning(targets[0], past)}
	}
	var owed []notice
	for target, last := range e.warned {
		switch {
		case e.closed[target]:
		case target == nodeTarget && !last.since.Equal(e.since):
			owed = append(owed, e.warning(target, past)) // It has yet to count the last returns.
		default:
			owed = append(owed, notice{words: e.resolution(last), episode: e, target: target, resolved: true, since: last.since, kind: past})
		}
	}
	return owed
}

func (e *episode) owedWarnings(now time.Time) (owed []notice) {
	for _, target := range e.targets() {
		if last, ok := e.warned[target]; !ok {
			owed = append(owed, e.warning(target, news))
		} else if e.current && e.isDueAgain(target, last, now.Sub(last.at)) {
			owed = append(owed, e.warning(target, upkeep))
		}
	}
	return owed
}

func (e *episode) isDueAgain(target target, last written, age time.Duration) bool {
	switch returned := !last.since.Equal(e.since); {
	case age >= recountAfter:
		return true
	case target != nodeTarget:
		return returned && age >= rewordEventAfter
	case returned:
		return age >= returnAfter
	default:
		next := e.wordsFor(target)
		return (last.vague && !next.vague) || (age >= rewordEventAfter && e.wording.settled && next.message != last.message)
	}
}

// targets are the objects that the finding is about now, the Node first.
func (e *episode) targets() (targets []target) {
	if e.finding.Owner != diagnose.OwnerWorkload {
		targets = append(targets, nodeTarget)
	}
	for _, pod := range e.finding.Pods {
		targets = append(targets, target(pod.PodRef))
	}
	return targets
}

func (e *episode) warning(target target, kind kind) notice {
	return notice{words: e.wordsFor(target), episode: e, target: target, since: e.since, kind: kind}
}

func (e *episode) podsWarned() int {
	if _, ok := e.warned[nodeTarget]; ok {
		return len(e.warned) - 1
	}
	return len(e.warned)
}

func (e *episode) remember(n notice, event written) {
	if n.resolved {
		e.closed[n.target] = true
	} else {
		e.warned[n.target] = event
	}
}
