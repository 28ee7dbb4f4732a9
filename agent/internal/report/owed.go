package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	maxPodsWarned = 10
	// recountAfter keeps an Event from expiring, which by default takes an hour.
	recountAfter = 20 * time.Minute
	// rewordEventAfter spaces out the updates of a Node's Event whose message has changed.
	rewordEventAfter = 5 * time.Minute
)

// target is the object of an Event: a pod, or the Node.
type target facts.PodRef

var nodeTarget target

// written is an Event as it was last stored.
type written struct {
	at      time.Time
	count   int32
	message string
}

// priority orders the Events that are owed. Each level leaves part of the budget to those before it.
type priority int

const (
	nodeNews priority = iota
	podNews
	workloadNews
	upkeep
)

// notice is an Event that is owed.
type notice struct {
	episode  *episode
	target   target
	resolved bool
	message  string
	priority priority
}

// owed lists the episode's Events that have yet to be written, or are due to be counted again.
func (e *episode) owed(now time.Time) []notice {
	switch {
	case !e.announced:
		return nil
	case !e.ended:
		return e.owedWarnings(now)
	case len(e.warned) == 0:
		// It came and went while nothing could be written. Its main Event still tells of it.
		warnings := e.owedWarnings(now)
		return warnings[:min(1, len(warnings))]
	case e.superseded:
		return nil
	}
	var owed []notice
	for target := range e.warned {
		if _, done := e.resolved[target]; !done {
			owed = append(owed, notice{episode: e, target: target, resolved: true, message: e.resolvedMessage(), priority: e.priorityOf(target)})
		}
	}
	return owed
}

func (e *episode) owedWarnings(now time.Time) []notice {
	var owed []notice
	warned := len(e.warned)
	if _, ok := e.warned[nodeTarget]; ok {
		warned--
	}
	consider := func(target target, message string) {
		n := notice{episode: e, target: target, message: message, priority: e.priorityOf(target)}
		last, ok := e.warned[target]
		switch age := now.Sub(last.at); {
		case !ok && (target == nodeTarget || warned < maxPodsWarned):
			if target != nodeTarget {
				warned++
			}
			owed = append(owed, n)
		case ok && e.current && (age >= recountAfter || (target == nodeTarget && message != last.message && age >= rewordEventAfter)):
			n.priority = upkeep
			owed = append(owed, n)
		}
	}
	if e.finding.Owner != diagnose.OwnerWorkload {
		consider(nodeTarget, e.finding.Message(e.since)+e.earlier.String())
	}
	for _, pod := range e.finding.Pods {
		consider(target(pod.PodRef), e.finding.PodMessage(pod, e.since))
	}
	return owed
}

func (e *episode) priorityOf(target target) priority {
	switch {
	case target == nodeTarget:
		return nodeNews
	case e.finding.Owner == diagnose.OwnerWorkload:
		return workloadNews
	default:
		return podNews
	}
}

// priority is that of its main Event.
func (e *episode) priority() priority {
	if e.finding.Owner == diagnose.OwnerWorkload {
		return workloadNews
	}
	return nodeNews
}

func (e *episode) resolvedMessage() string {
	ended := e.absent.UTC().Format(time.RFC3339)
	if e.seen.IsZero() {
		return fmt.Sprintf("%s had ended by %s.", e.finding.Reason, ended)
	}
	return fmt.Sprintf("%s ended at %s. It began at %s.", e.finding.Reason, ended, e.since.UTC().Format(time.RFC3339))
}

// mostUrgent returns the next Event to write, if any is owed. Within a priority, what
// still lasts goes first, having no end, and then the past in the order that it ended.
func (l *ledger) mostUrgent(now time.Time) (notice, bool) {
	var owed []notice
	for _, e := range l.episodes {
		owed = append(owed, e.owed(now)...)
	}
	if len(owed) == 0 {
		return notice{}, false
	}
	return slices.MinFunc(owed, func(a, b notice) int {
		return cmp.Or(cmp.Compare(a.priority, b.priority), a.episode.absent.Compare(b.episode.absent))
	}), true
}
