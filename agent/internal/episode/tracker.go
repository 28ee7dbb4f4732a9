package episode

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const (
	// clearAfter is how long a finding must stay away to have ended.
	clearAfter = 8 * time.Second
	// maxEnded bounds the ended episodes whose Events have yet to be written.
	maxEnded = 64
)

// Tracker turns a series of diagnoses into episodes. Its methods answer as of the last Update.
// It is not safe for concurrent use.
type Tracker struct {
	booted, now time.Time
	// episodes is sorted with the root causes first.
	episodes []*Episode
	// held has an earlier agent's episodes that may still be going on.
	held []*Episode
	// judged has the reasons whose rules have run in this process, and found those that have had an episode announced.
	judged, found map[diagnose.Reason]bool
	// trueAtStart lists the conditions that were True on the Node when this agent started.
	trueAtStart []diagnose.Condition
	explained   explained
	streaks     map[key]streak
}

// NewTracker takes the time at which the node booted.
func NewTracker(booted time.Time) *Tracker {
	return &Tracker{booted: booted, judged: map[diagnose.Reason]bool{}, found: map[diagnose.Reason]bool{}, explained: explained{}, streaks: map[key]streak{}}
}

// Changes lists what an Update did.
type Changes struct {
	Announced, Ended []*Episode
	// Dropped counts the ended episodes that were given up, because too many had Events to write.
	Dropped int
}

// Update takes the next diagnosis. now must be later than at the last call.
func (t *Tracker) Update(diagnosis diagnose.Diagnosis, now time.Time) (changes Changes) {
	t.now = now
	for _, finding := range diagnosis.Findings {
		if e := t.observe(t.explained.apply(finding, now)); e != nil && e.phase == tentative {
			t.announce(e)
			changes.Announced = append(changes.Announced, e)
		}
	}
	t.settleHeld(diagnosis)
	for _, entry := range diagnosis.Enabled() {
		t.judged[entry.Reason] = t.judged[entry.Reason] || !isUnjudged(diagnosis.Unjudged, entry.Reason)
	}
	for _, e := range t.episodes {
		switch {
		case e.phase == ended:
		case e.seen.Equal(now):
			e.noteSiblings(diagnosis.Findings)
			if e.earnsCondition(t.booted, now) {
				e.phase = raised
			}
		case isUnjudged(diagnosis.Unjudged, e.finding.Reason): // A rule that could not run does not end its findings.
		case e.isMaskedByOutage(diagnosis.Findings):
			e.absent = time.Time{}
		case e.noteAbsence(diagnosis.Findings, now):
			t.end(e, diagnosis.Findings)
			changes.Ended = append(changes.Ended, e)
		}
	}
	changes.Dropped = t.prune()
	t.explained.prune(now)
	maps.DeleteFunc(t.streaks, func(_ key, s streak) bool { return now.Sub(s.ended) > flapMemory })
	slices.SortStableFunc(t.episodes, func(a, b *Episode) int { return diagnose.CompareReasons(a.finding.Reason, b.finding.Reason) })
	return changes
}

// Active returns the episodes that have been announced and have not ended, with the root causes first.
func (t *Tracker) Active() []*Episode {
	return slices.DeleteFunc(slices.Clone(t.episodes), func(e *Episode) bool { return !e.isActive() })
}

// Len counts the episodes in any phase, and the held ones that are about to end.
func (t *Tracker) Len() int {
	n := len(t.episodes)
	for _, e := range t.held {
		if !e.absent.IsZero() {
			n++
		}
	}
	return n
}

func isUnjudged(unjudged []diagnose.Unjudged, reason diagnose.Reason) bool {
	return slices.ContainsFunc(unjudged, func(u diagnose.Unjudged) bool { return u.Reason == reason })
}

// episodeOf returns the finding's episode, and begins one if the last has ended.
func (t *Tracker) episodeOf(finding diagnose.Finding) *Episode {
	for _, e := range t.episodes {
		if e.phase != ended && keyOf(e.finding) == keyOf(finding) {
			return e
		}
	}
	e := newEpisode()
	if !t.judged[finding.Reason] {
		e.origin = inheritedUnread
	}
	t.episodes = append(t.episodes, e)
	return e
}

// observe records that the diagnosis has the finding. It returns its episode, or nil if the finding is tentative.
func (t *Tracker) observe(finding diagnose.Finding) *Episode {
	e := t.episodeOf(finding)
	if e.phase == tentative {
		finding.Tentative = finding.Tentative || slices.ContainsFunc(t.episodes, func(cause *Episode) bool { return cause.hasLeftSymptom(finding, t.now) })
		e.finding, e.firstSince, e.since = finding, finding.Since, finding.Since.Truncate(time.Second)
	} else if finding.Tentative && len(finding.Pods) > 0 && len(e.finding.Pods) > 0 && !sharePod(finding, e.finding) {
		return nil // A brief problem of another pod does not prolong the episode.
	}
	if e.seen, e.absent = t.now, (time.Time{}); finding.Tentative {
		return nil
	}
	e.finding, e.confirmed = e.keepUnreadPods(finding, t.now), t.now
	e.history.add(finding, t.now)
	e.notePods(t.now)
	t.takeOverWarnings(e)
	return e
}

func (t *Tracker) announce(e *Episode) {
	e.phase, e.announcedAt, e.returns = announced, t.now, t.streaks[keyOf(e.finding)].episodes
	t.found[e.finding.Reason] = true
	t.mergeUnreported(e)
}

// earnsCondition counts from the finding's latest start, so that short problems which overlap do not add up.
// An inherited episode counts from the start that is reported, since it may be older than this process can see.
func (e *Episode) earnsCondition(booted, now time.Time) bool {
	since := e.finding.Since
	if e.origin != own && since.Equal(e.firstSince) {
		since = e.since
	}
	return e.confirmed.Equal(now) && e.finding.RaisesCondition(since, booted, now)
}

// noteAbsence records that the diagnosis lacks the finding, and reports whether an active episode should now end.
func (e *Episode) noteAbsence(findings []diagnose.Finding, now time.Time) bool {
	if e.absent.IsZero() {
		e.absent = now
	}
	return e.isActive() && now.Sub(e.absent) >= clearAfter &&
		!slices.ContainsFunc(findings, func(symptom diagnose.Finding) bool { return !symptom.Tentative && e.hasLeftSymptom(symptom, now) })
}

func (t *Tracker) end(e *Episode, findings []diagnose.Finding) {
	e.phase = ended
	t.streaks[keyOf(e.finding)] = streak{episodes: e.returns + 1, ended: t.now}
	e.takeEarlierWarnings()
	e.closeSuperseded(findings)
}

// prune removes the episodes that have gone and need no more Events. If too many ended ones remain, it drops the oldest and
// returns their number. It starts with the namespace whose workloads have the most, so that one tenant cannot evict another's.
func (t *Tracker) prune() int {
	t.episodes = slices.DeleteFunc(t.episodes, func(e *Episode) bool {
		return (e.phase == tentative && !e.absent.IsZero()) || (e.phase == ended && len(e.closingEvents()) == 0)
	})
	waiting := slices.DeleteFunc(slices.Clone(t.episodes), func(e *Episode) bool { return e.phase != ended })
	if len(waiting) <= maxEnded {
		return 0
	}
	counts := map[string]int{}
	for _, e := range waiting {
		if namespace := e.workloadNamespace(); namespace != "" {
			counts[namespace]++
		}
	}
	slices.SortStableFunc(waiting, func(a, b *Episode) int {
		return cmp.Or(cmp.Compare(counts[b.workloadNamespace()], counts[a.workloadNamespace()]), a.absent.Compare(b.absent))
	})
	dropped := waiting[:len(waiting)-maxEnded]
	t.episodes = slices.DeleteFunc(t.episodes, func(e *Episode) bool { return slices.Contains(dropped, e) })
	return len(dropped)
}

// workloadNamespace is empty unless the finding gives Events on pods only.
func (e *Episode) workloadNamespace() string {
	if !e.finding.PodsOnly() || len(e.finding.Pods) == 0 {
		return ""
	}
	return e.finding.Pods[0].Namespace
}
