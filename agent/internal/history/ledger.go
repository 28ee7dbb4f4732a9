package history

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/episode"
)

const (
	// minSilent is how long a finding that gives no Event must last to be recorded. Shorter waits are part of a normal day.
	minSilent = 30 * time.Second
	// returnWithin is how soon a finding or a gap must come back to count as a return of the last.
	returnWithin = 10 * time.Minute
)

// ledger is a history in memory. It does no I/O and reads no clock.
type ledger struct {
	node    string
	began   time.Time
	entries []*entry
	gaps    []api.HistoryGap
	// unexplained has, by ID, when each wait with no known cause and no Event was first found.
	unexplained map[string]time.Time
	// changed says that the file lacks more than the latest sightings.
	changed bool
}

// entry is one finding. Its lists are replaced and never changed, so that a copy can be read without a lock.
type entry struct {
	api.PastFinding
	pool pool
	// size is that of its line in the file, as of its end.
	size int
	// absent is the first diagnosis that lacked it. tracked says that a Tracker decides its end, and inherited that only an earlier agent saw it.
	absent             time.Time
	tracked, inherited bool
}

// sighting is a finding that is going on.
type sighting struct {
	// described has the text to keep, and latest the pods.
	described, latest   diagnose.Finding
	since, seen, absent time.Time
	tracked             bool
}

func (l *ledger) sightingsOf(episodes *episode.Tracker, diagnosis diagnose.Diagnosis, now time.Time) (all []sighting) {
	for _, e := range episodes.Active() {
		seen, absent := e.Sightings()
		all = append(all, sighting{described: e.Described(), latest: e.Finding(), since: e.Since(), seen: seen, absent: absent, tracked: true})
	}
	unexplained := map[string]time.Time{}
	for _, f := range diagnosis.Findings {
		if !f.NoEvent || f.Tentative {
			continue
		}
		// When a cause is mended, its pods wait for the kubelet's retry with no cause. So the time that it explained does not count.
		from := f.Since
		if id := api.FindingID(f); f.Owner == diagnose.OwnerUnknown {
			from = cmp.Or(l.unexplained[id], now)
			unexplained[id] = from
		}
		if now.Sub(from) >= minSilent {
			all = append(all, sighting{described: f, latest: f, since: f.Since, seen: now})
		}
	}
	l.unexplained = unexplained
	return all
}

// record follows one diagnosis. To record the same one again changes nothing.
func (l *ledger) record(episodes *episode.Tracker, diagnosis diagnose.Diagnosis, now time.Time) {
	sighted := map[*entry]bool{}
	for _, s := range l.sightingsOf(episodes, diagnosis, now) {
		sighted[l.observe(s)] = true
	}
	var ended bool
	for _, e := range l.entries {
		if !e.IsOver() && !sighted[e] && e.hasEnded(diagnosis, now) {
			l.end(e, e.absent)
			ended = true
		}
	}
	l.noteBlindness(diagnosis, now)
	if ended {
		l.trim(now)
	}
}

// observe updates the finding's entry, or begins one.
func (l *ledger) observe(s sighting) *entry {
	id, since := api.FindingID(s.latest), whole(s.since)
	var e *entry
	if i := slices.IndexFunc(l.entries, func(e *entry) bool { return e.ID == id && !e.IsOver() && !e.inherited }); i >= 0 {
		e = l.entries[i]
	} else {
		e = &entry{PastFinding: api.PastFinding{ID: id, Finding: api.Finding{Since: since}}}
		l.entries = append(l.entries, e)
		l.describe(e, s)
	}
	// A finding with no Event keeps its first text, as its latest may count restarts for ever.
	if s.tracked && (e.Message != s.described.Summary || !e.tracked) {
		l.describe(e, s)
	}
	if since.Before(e.Since) {
		e.Since, l.changed = since, true
	}
	l.absorbEarlier(e)
	pods := make([]string, len(s.latest.Pods))
	for i, pod := range s.latest.Pods {
		pods[i] = pod.String()
	}
	l.changed = e.addPods(pods) || l.changed
	e.LastSeen, e.absent, e.tracked = whole(s.seen), s.absent, s.tracked
	return e
}

func (l *ledger) describe(e *entry, s sighting) {
	f := api.NewFinding(s.described, l.node)
	f.Since, f.Pods, f.SafeSteps, f.RiskySteps = e.Since, e.Pods, nil, nil
	f.Volumes, f.Objects, f.Processes = firstItems(f.Volumes), firstItems(f.Objects), firstItems(f.Processes)
	e.Finding, e.pool, l.changed = f, poolOf(s.described), true
}

// absorbEarlier merges into e the entries that turn out to be the same episode, as after a restart, and those of which it is a return.
func (l *ledger) absorbEarlier(e *entry) {
	l.entries = slices.DeleteFunc(l.entries, func(old *entry) bool {
		if old == e || old.ID != e.ID {
			return false
		}
		overlaps := !e.Since.After(old.LastSeen)
		if !overlaps && !old.IsOver() {
			l.end(old, e.Since)
		}
		if !overlaps && (e.Since.Sub(old.LastSeen) > returnWithin || old.Message != e.Message) {
			return false
		}
		// An agent that did not see the end cannot tell that it came back.
		if e.Returns += old.Returns; !overlaps && !old.EndUnseen {
			e.Returns++
		}
		if old.Since.Before(e.Since) {
			e.Since = old.Since
		}
		e.addPods(old.Pods)
		e.PodsLeftOut, l.changed = e.PodsLeftOut || old.PodsLeftOut, true
		return true
	})
}

// hasEnded takes an entry that was not sighted, and notes since when it has been absent.
func (e *entry) hasEnded(diagnosis diagnose.Diagnosis, now time.Time) bool {
	inDoubt := !e.tracked && (slices.ContainsFunc(diagnosis.Unjudged, func(u diagnose.Unjudged) bool { return u.Reason == e.Reason }) ||
		slices.ContainsFunc(diagnosis.Findings, func(f diagnose.Finding) bool { return f.Reason == e.Reason && api.FindingID(f) == e.ID }))
	if inDoubt {
		e.absent = time.Time{}
		return false
	}
	if e.absent.IsZero() {
		e.absent = now
	}
	return !e.inherited || now.Sub(e.absent) >= episode.RedetectWithin
}

func (l *ledger) end(e *entry, at time.Time) {
	e.Ended, e.EndUnseen, l.changed = whole(at), e.inherited, true
	e.size = len(encodeLine(e.line()))
}

// inherit adds what an earlier agent recorded.
func (l *ledger) inherit(old contents, now time.Time) {
	for _, e := range old.entries {
		e.inherited = !e.IsOver()
		if e.Since.Before(l.began) && old.header.Began.IsZero() {
			l.began = e.Since
		}
	}
	if began := old.header.Began; !began.IsZero() && began.Before(l.began) {
		l.began = began
	}
	l.entries, l.gaps = append(old.entries, l.entries...), append(old.gaps, l.gaps...)
	l.trim(now)
}

// history answers a query.
func (l *ledger) history(query api.HistoryQuery, now time.Time) api.History {
	h := api.History{Node: l.node, Time: whole(now), Began: l.began, Findings: []api.PastFinding{}, Gaps: []api.HistoryGap{}}
	if oldest := whole(now.Add(-keepFor)); h.Began.Before(oldest) {
		h.Began = oldest
	}
	if query.Since.Before(h.Began) && h.Began.After(l.began) {
		query.Since = h.Began
	}
	for _, e := range l.entries {
		if query.Selects(e.PastFinding) {
			h.Findings = append(h.Findings, e.finding())
		}
	}
	slices.SortStableFunc(h.Findings, func(a, b api.PastFinding) int { return a.Since.Compare(b.Since) })
	for _, gap := range l.gaps {
		if query.Covers(gap.Until) {
			h.Gaps = append(h.Gaps, gap)
		}
	}
	return h
}

// finding fills in the lists that an entry leaves out.
func (e *entry) finding() api.PastFinding {
	f := e.PastFinding
	steps := make([]diagnose.Step, len(f.Steps))
	for i, step := range f.Steps {
		steps[i] = diagnose.Step{ID: step.ID, Text: step.Text, Command: step.Command, Risk: step.Risk}
	}
	f.SafeSteps, f.RiskySteps = diagnose.Texts(steps)
	f.Pods = append([]string{}, f.Pods...)
	return f
}

func whole(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }
