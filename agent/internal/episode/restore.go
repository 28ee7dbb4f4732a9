package episode

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const (
	// RedetectWithin is how long a new agent may take to show signs of a finding that an earlier one had.
	RedetectWithin = time.Minute
	// SaveEvery is how often the last sighting of an active episode must be saved.
	SaveEvery = 2 * time.Minute
	// longestBreak is how long a finding may go unseen, in a restart, and still be the same episode.
	longestBreak = SaveEvery + 3*time.Minute
	// savedLifetime keeps an agent that is installed again from reporting what is long past.
	savedLifetime = 24 * time.Hour
)

// Restore takes what an earlier agent saved. It may come at any time. An episode that was
// going on is held, with no Event, until the diagnoses show whether it has ended.
func (t *Tracker) Restore(saved []Saved, nodeName string, now time.Time) {
	for _, s := range saved {
		if now.Sub(s.Seen) > savedLifetime && now.Sub(s.Ended) > savedLifetime {
			continue
		}
		e := s.episode(nodeName)
		// It will give the Node its Resolved, so the condition that it raised need not.
		t.found[e.finding.Reason] = t.found[e.finding.Reason] || !e.finding.PodsOnly()
		if e.phase == ended {
			t.episodes = append(t.episodes, e)
		} else {
			t.held = append(t.held, e)
		}
	}
}

// IsRestored reports whether only an earlier agent saw the episode. What that agent saved can be older than what it wrote to the cluster.
func (e *Episode) IsRestored() bool { return e.restored }

// GiveUp drops the Event, and any Resolved that would follow it.
func (v Event) GiveUp() {
	v.Done(Record{Text: v.Text, Since: v.Since})
	v.Episode.closed[v.Target] = true
}

// settleHeld continues or ends each held episode of which the diagnosis can tell.
func (t *Tracker) settleHeld(diagnosis diagnose.Diagnosis) {
	t.held = slices.DeleteFunc(t.held, func(old *Episode) bool {
		i := slices.IndexFunc(t.episodes, func(e *Episode) bool { return e.phase != ended && keyOf(e.finding) == keyOf(old.finding) })
		switch {
		case t.now.Sub(old.seen) > savedLifetime,
			!slices.ContainsFunc(diagnosis.Enabled(), func(entry *diagnose.Entry) bool { return entry.Reason == old.finding.Reason }):
			return true
		case i >= 0 && t.episodes[i].isActive():
			t.succeed(old, t.episodes[i])
			return true
		case i >= 0, isUnjudged(diagnosis.Unjudged, old.finding.Reason), old.isHiddenByOutage(diagnosis.Findings):
			old.absent = time.Time{}
			return false
		case old.absent.IsZero():
			old.absent = t.now
		}
		if t.now.Sub(old.absent) < RedetectWithin {
			return false
		}
		old.phase, old.endUnseen = ended, true
		old.closeSuperseded(diagnosis.Findings)
		t.episodes = append(t.episodes, old)
		return true
	})
}

func (e *Episode) isHiddenByOutage(findings []diagnose.Finding) bool {
	return slices.ContainsFunc(findings, func(outage diagnose.Finding) bool {
		return (outage.Entry().CutsOffKubelet || outage.Entry().StopsKubelet) && explains(outage, e.finding)
	})
}

// succeed hands a held episode over to the active one of the same finding.
func (t *Tracker) succeed(old, e *Episode) {
	if e.since.Sub(old.seen) <= longestBreak && (old.seen.After(t.booted) || !e.since.After(old.seen)) {
		e.warnedBefore = old.warnings
		if len(e.warnings) == 0 {
			e.since, e.announcedAt, e.earlier = old.since, old.announcedAt, old.earlier
		}
		return
	}
	// The objects that both have share a Warning, which must not look resolved.
	for _, target := range e.targets() {
		if _, warned := old.warnings[target]; warned {
			old.closed[target] = true
		}
	}
	old.phase, old.absent, old.endUnseen = ended, e.since, true
	t.episodes = append(t.episodes, old)
	if len(e.warnings) == 0 {
		t.mergeUnreported(e)
	}
}

// takeEarlierWarnings gives an episode that has ended those of an earlier agent's Warnings that it never got to read, so that they get their Resolved.
func (e *Episode) takeEarlierWarnings() {
	if len(e.warnedBefore) > 0 {
		addMissing(e.warnings, e.warnedBefore)
		e.origin, e.warnedBefore = inherited, nil
	}
}
