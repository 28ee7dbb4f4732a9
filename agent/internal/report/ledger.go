package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const (
	// clearAfter is how long a finding must stay away to have ended.
	clearAfter = 8 * time.Second
	// handover is how long the symptoms of a cause that has ended may take to follow it.
	handover = 20 * time.Second
	// maxEnded bounds the ended episodes whose Events have yet to go out.
	maxEnded = 64
)

// episode is one finding, from its first sighting to its end.
type episode struct {
	// finding is the latest that was not tentative, if there has been one.
	finding diagnose.Finding
	wording wording
	// since is the start that is told: firstSince, the finding's own when it was announced, or an earlier agent's.
	since, firstSince time.Time
	// found is when it was announced, and joined when each of its pods was first part of it.
	found  time.Time
	joined map[target]time.Time
	// earlier sums up the episodes of the same finding that came and went untold.
	earlier repeats
	// returns counts the episodes of its cause that came closely before it.
	returns int
	// seen is the latest sighting. It is zero if only an earlier agent saw the finding.
	seen time.Time
	// absent is when it was first missed. It is zero while the finding is there.
	absent time.Time
	ended  bool
	// current says that the latest sighting was not tentative.
	current bool
	// announced says that it is owed Events, and raised that it is owed its condition.
	announced, raised bool
	// inherited says that it was there when its rule first ran, so an earlier agent may have reported it.
	// recalled says that its Events have been looked for, and adopted that its condition was found True.
	inherited, recalled, adopted bool
	// siblings are the subjects of its pods' findings of the same reason, at its latest sighting.
	siblings []string

	// warned holds the Warnings written so far, and closed the objects that are owed no Resolved, or have had it.
	warned map[target]written
	closed map[target]bool
	// unread holds the pods that an earlier agent has probably warned, until their Events have been looked for.
	unread map[target]bool
}

func newEpisode() *episode {
	return &episode{warned: map[target]written{}, closed: map[target]bool{}, unread: map[target]bool{}}
}

func (e *episode) awaitsRecall() bool { return e.inherited && !e.recalled }

// withUntold keeps the pods that recover before a new agent has found their Events, so that those get their Resolved.
func (e *episode) withUntold(latest diagnose.Finding, now time.Time) diagnose.Finding {
	if !e.inherited || !e.announced || now.Sub(e.found) > time.Minute {
		return latest
	}
	latest.Pods = slices.Clip(latest.Pods)
	for _, pod := range e.finding.Pods {
		_, told := e.warned[target(pod.PodRef)]
		if !told && indexOfPod(latest, pod.UID) < 0 {
			latest.Pods = append(latest.Pods, pod)
		}
	}
	return latest
}

// lingersAs reports whether symptom has come to light only because this episode's finding has just gone.
func (e *episode) lingersAs(symptom diagnose.Finding, now time.Time) bool {
	return e.announced && !e.ended && e.seen.Before(now) && now.Sub(e.seen) <= handover && takesOver(e.finding, symptom)
}

// mayContinue reports whether the episode can be the one that an earlier agent
// said began at since, and last told of at told. That agent would have counted
// its Event again by now, and would have raised a condition if it had lasted.
func (e *episode) mayContinue(since, told time.Time) bool {
	const longestRestart = 5 * time.Minute
	entry := e.finding.Entry()
	return since.Equal(e.since) ||
		(e.found.Sub(told) <= recountAfter+longestRestart && (e.finding.Condition() == "" || e.adopted || e.found.Sub(since) <= entry.ConditionAfter+longestRestart))
}

// ledger turns a stream of diagnoses into episodes. It does no I/O.
type ledger struct {
	booted   time.Time
	log      *zap.Logger
	episodes []*episode
	// These hold the reasons whose rules have run in this process, and those that have found something.
	judged, announced []diagnose.Reason
	explained         explained
	streaks           map[cause]streak
	// dropped counts the episodes that were pruned while they were owed Events.
	dropped uint64
}

func (l *ledger) update(diagnosis diagnose.Diagnosis, now time.Time) {
	for _, finding := range diagnosis.Findings {
		l.sight(l.explained.apply(finding, now), now)
	}
	for _, entry := range diagnosis.Sought() {
		if !slices.Contains(l.judged, entry.Reason) && !isUnjudged(diagnosis.Unjudged, entry.Reason) {
			l.judged = append(l.judged, entry.Reason)
		}
	}
	for _, e := range l.episodes {
		switch {
		case e.ended:
		case e.seen.Equal(now):
			e.noteSiblings(diagnosis.Findings)
		case isUnjudged(diagnosis.Unjudged, e.finding.Reason):
			e.current = false // Blind is not healthy.
		case e.isEclipsed(diagnosis.Findings):
			e.current, e.absent = false, time.Time{}
		default:
			l.miss(e, diagnosis.Findings, now)
		}
	}
	l.prune()
	l.explained.prune(now)
	maps.DeleteFunc(l.streaks, func(_ cause, s streak) bool { return now.Sub(s.ended) > flapMemory })
	slices.SortStableFunc(l.episodes, func(a, b *episode) int { return diagnose.CompareReasons(a.finding.Reason, b.finding.Reason) })
}

func isUnjudged(unjudged []diagnose.Unjudged, reason diagnose.Reason) bool {
	return slices.ContainsFunc(unjudged, func(u diagnose.Unjudged) bool { return u.Reason == reason })
}

func (l *ledger) indexOf(finding diagnose.Finding) int {
	return slices.IndexFunc(l.episodes, func(e *episode) bool {
		return !e.ended && causeOf(e.finding) == causeOf(finding)
	})
}

func (l *ledger) sight(finding diagnose.Finding, now time.Time) {
	i := l.indexOf(finding)
	if i < 0 {
		i = len(l.episodes)
		l.episodes = append(l.episodes, newEpisode())
		l.episodes[i].inherited = !slices.Contains(l.judged, finding.Reason)
	}
	e := l.episodes[i]
	// Another pod's passing trouble does not prolong this one's.
	if e.announced && finding.Tentative && len(finding.Pods) > 0 && len(e.finding.Pods) > 0 && !sharePod(finding, e.finding) {
		return
	}
	if !e.announced && slices.ContainsFunc(l.episodes, func(root *episode) bool { return root.lingersAs(finding, now) }) {
		finding.Tentative = true
	}
	e.seen, e.absent, e.current = now, time.Time{}, !finding.Tentative
	if !e.announced {
		e.finding, e.firstSince, e.since = finding, finding.Since, finding.Since.Truncate(time.Second)
	}
	if finding.Tentative {
		return
	}
	e.finding = e.withUntold(finding, now)
	e.wording.follow(finding, now)
	e.notePods(now)
	l.takeOverWarnings(e)
	if !e.announced {
		e.announced, e.found, e.returns = true, now, l.streaks[causeOf(finding)].episodes
		l.foldUntold(e)
		if !slices.Contains(l.announced, finding.Reason) {
			l.announced = append(l.announced, finding.Reason)
		}
		l.log.Warn("found", zap.String("reason", string(finding.Reason)), zap.String("owner", string(finding.Owner)), zap.String("message", finding.Message(e.since)))
	}
}

func (l *ledger) miss(e *episode, findings []diagnose.Finding, now time.Time) {
	e.current = false
	if e.absent.IsZero() {
		e.absent = now
	}
	lingers := slices.ContainsFunc(findings, func(symptom diagnose.Finding) bool { return !symptom.Tentative && e.lingersAs(symptom, now) })
	if e.announced && (now.Sub(e.absent) < clearAfter || lingers) {
		return
	}
	e.ended = true
	if e.announced {
		l.streaks[causeOf(e.finding)] = streak{episodes: e.returns + 1, ended: now}
		superseded := e.closeSuperseded(findings)
		l.log.Info("ended", zap.String("reason", string(e.finding.Reason)), zap.String("subject", e.finding.Subject), zap.Bool("superseded", superseded))
	}
}

// takesOver reports whether root now explains a pod of symptom.
func takesOver(root, symptom diagnose.Finding) bool {
	return slices.Contains(symptom.Entry().HiddenBy, root.Reason) && sharePod(root, symptom)
}

func sharePod(a, b diagnose.Finding) bool {
	return slices.ContainsFunc(a.Pods, func(pod diagnose.AffectedPod) bool { return indexOfPod(b, pod.UID) >= 0 })
}

// prune drops the episodes that are owed nothing, and of too many that are, the oldest: first those of the namespace whose workloads have the most.
func (l *ledger) prune() {
	l.episodes = slices.DeleteFunc(l.episodes, func(e *episode) bool { return e.ended && len(e.owed(time.Time{})) == 0 })
	ended := slices.DeleteFunc(slices.Clone(l.episodes), func(e *episode) bool { return !e.ended })
	if len(ended) <= maxEnded {
		return
	}
	ownedBy := map[string]int{}
	for _, e := range ended {
		if namespace := e.workloadsNamespace(); namespace != "" {
			ownedBy[namespace]++
		}
	}
	slices.SortStableFunc(ended, func(a, b *episode) int {
		return cmp.Or(cmp.Compare(ownedBy[b.workloadsNamespace()], ownedBy[a.workloadsNamespace()]), a.absent.Compare(b.absent))
	})
	dropped := ended[:len(ended)-maxEnded]
	l.episodes = slices.DeleteFunc(l.episodes, func(e *episode) bool { return slices.Contains(dropped, e) })
	l.dropped += uint64(len(dropped))
	l.log.Warn("too many Events are waiting to go out, so the oldest are dropped", zap.Int("findings", len(dropped)))
}

// workloadsNamespace is empty unless a workload owns the finding.
func (e *episode) workloadsNamespace() string {
	if e.finding.Owner != diagnose.OwnerWorkload || len(e.finding.Pods) == 0 {
		return ""
	}
	return e.finding.Pods[0].Namespace
}

// escalate raises the episodes that have earned their condition. It is never taken back while they last.
func (l *ledger) escalate(foundTrue []diagnose.Condition, now time.Time) {
	for _, e := range l.episodes {
		e.adopted = e.inherited && slices.Contains(foundTrue, e.finding.Condition())
		// Short troubles that overlap are not one long one. But what was there
		// at the start may be older than this process can see.
		since := e.finding.Since
		if e.inherited && since.Equal(e.firstSince) {
			since = e.since
		}
		e.raised = e.raised || (e.current && e.finding.RaisesCondition(since, l.booted, now))
	}
}

// live returns the episodes of a condition that have not ended, root-most first.
func (l *ledger) live(condition diagnose.Condition) []*episode {
	return slices.DeleteFunc(slices.Clone(l.episodes), func(e *episode) bool {
		return e.ended || e.finding.Condition() != condition
	})
}

// endPredecessors owes the Node a Resolved Event for a condition that an earlier
// agent raised, and whose cause was gone before this one looked.
func (l *ledger) endPredecessors(reason diagnose.Reason, message string, now time.Time) {
	if slices.Contains(l.announced, reason) {
		return
	}
	e := newEpisode()
	e.finding.Reason, e.since, e.absent, e.ended, e.announced = reason, now, now, true, true
	e.warned[nodeTarget] = written{words: words{data: api.EventFinding{Reason: reason, Summary: message}}, since: now}
	l.episodes = append(l.episodes, e)
}
