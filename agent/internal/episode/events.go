package episode

import (
	"cmp"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// EventLifetime is how long an apiserver keeps an Event by default.
	EventLifetime = time.Hour
	// RenewAfter is how often a Warning is counted again, so that it does not expire.
	RenewAfter = 20 * time.Minute
	// rewordAfter spaces out the updates of a Warning whose message has changed.
	rewordAfter = 5 * time.Minute
	// returnAfter spaces out the updates of the Node's Warning for a finding that returns before its Resolved.
	returnAfter = time.Minute
)

// Target is the object of an Event. The zero value is the Node, and any other is a pod.
type Target facts.PodRef

var node Target

// IsNode reports whether the target is the Node.
func (t Target) IsNode() bool { return t == node }

// Kind says what an Event is for. A lower one is written first.
type Kind int

const (
	// First is the first Warning on an object about an active episode.
	First Kind = iota
	// Closing is a Resolved, or a Warning about an episode that has ended.
	Closing
	// Renewal updates a Warning about an active episode.
	Renewal
)

// Event is a Kubernetes Event that should be created or updated.
type Event struct {
	Text
	Episode  *Episode
	Target   Target
	Kind     Kind
	Resolved bool
	// Since is the start that it reports.
	Since time.Time
}

// Record is an Event as it was last written or read.
type Record struct {
	Text
	// Since is the start that it reports, and At is its lastTimestamp.
	Since, At time.Time
	Count     int32
}

// PendingEvents lists the Events that have yet to be written, or are due to be renewed. Each stays pending until its Done is called.
func (t *Tracker) PendingEvents() (events []Event) {
	for _, e := range t.episodes {
		if e.isActive() {
			events = append(events, e.dueWarnings(t.now)...)
		} else if e.phase == ended && !e.delaysResolved(t.now) {
			events = append(events, e.closingEvents()...)
		}
	}
	return events
}

// Done records that the cluster has the Event, or that it has been given up.
func (v Event) Done(record Record) {
	if v.Resolved {
		v.Episode.closed[v.Target] = true
	} else {
		v.Episode.warnings[v.Target] = record
	}
}

// Occurrences returns when the agent first and last saw what the Event reports, however late it is written, and how much to add to its count.
func (v Event) Occurrences() (first, last time.Time, count int32) {
	switch e := v.Episode; {
	case v.Resolved:
		return e.absent, e.absent, 1
	case !v.Target.IsNode():
		return e.joined[v.Target], e.seen, 1
	case e.earlier.count > 0 && !e.warnings[node].Since.Equal(e.since):
		return e.earlier.announcedAt, e.seen, 1 + e.earlier.count
	default:
		return e.announcedAt, e.seen, 1
	}
}

// Compare orders Events by urgency, starting with their Kind. Then come the episode that
// ended first, the one that has warned the fewest pods, and the Warning that would expire first.
func Compare(a, b Event) int {
	return cmp.Or(
		cmp.Compare(a.Kind, b.Kind),
		a.Episode.absent.Compare(b.Episode.absent),
		cmp.Compare(a.Episode.podsWarned(), b.Episode.podsWarned()),
		a.Episode.warnings[a.Target].At.Compare(b.Episode.warnings[b.Target].At),
	)
}

func (e *Episode) podsWarned() int {
	if _, ok := e.warnings[node]; ok {
		return len(e.warnings) - 1
	}
	return len(e.warnings)
}

func (e *Episode) dueWarnings(now time.Time) (events []Event) {
	for _, target := range e.targets() {
		if last, ok := e.warnings[target]; !ok {
			events = append(events, e.warning(target, First))
		} else if e.confirmed.Equal(now) && e.isDueAgain(target, last, now.Sub(last.At)) {
			events = append(events, e.warning(target, Renewal))
		}
	}
	return events
}

func (e *Episode) isDueAgain(target Target, last Record, age time.Duration) bool {
	switch returned := !last.Since.Equal(e.since); {
	case age >= RenewAfter:
		return true
	case !target.IsNode():
		return returned && age >= rewordAfter
	case returned:
		return age >= returnAfter
	default:
		next := e.warningText(target)
		return (last.vague && !next.vague) || (age >= rewordAfter && e.history.settled && next.Message != last.Message)
	}
}

func (e *Episode) closingEvents() (events []Event) {
	if targets := e.targets(); len(e.warnings) == 0 && len(targets) > 0 {
		// The episode came and went while nothing could be written. It gets one Warning, and then a Resolved.
		return []Event{e.warning(targets[0], Closing)}
	}
	for target, last := range e.warnings {
		switch {
		case e.closed[target]:
		case target.IsNode() && !last.Since.Equal(e.since):
			events = append(events, e.warning(target, Closing)) // The Warning has yet to count the last returns.
		default:
			events = append(events, Event{Text: e.resolvedText(last), Episode: e, Target: target, Kind: Closing, Resolved: true, Since: last.Since})
		}
	}
	return events
}

// targets returns the objects that the finding is about now, with the Node first.
func (e *Episode) targets() (targets []Target) {
	if !e.finding.PodsOnly() {
		targets = append(targets, node)
	}
	for _, pod := range e.finding.Pods {
		targets = append(targets, Target(pod.PodRef))
	}
	return targets
}

func (e *Episode) warning(target Target, kind Kind) Event {
	return Event{Text: e.warningText(target), Episode: e, Target: target, Kind: kind, Since: e.since}
}
