package episode

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// origin says whether an earlier agent may have reported an episode.
type origin int

const (
	// own means that the episode began while this agent ran.
	own origin = iota
	// inheritedUnread means that the finding was there when its rule first ran, and that its Events have yet to be read.
	inheritedUnread
	// inherited is the same, after they have been read.
	inherited
)

// AdoptConditions takes the conditions that were True on the Node when this agent started.
func (t *Tracker) AdoptConditions(conditions []diagnose.Condition) { t.trueAtStart = conditions }

// hasAdoptedCondition reports whether an earlier agent may have raised the condition for this episode.
func (t *Tracker) hasAdoptedCondition(e *Episode) bool {
	return e.origin != own && slices.Contains(t.trueAtStart, e.finding.Condition())
}

// Unread reports whether an earlier agent may have written the Event, so that it should be read first.
// If wholeEpisode is true, the answer is for the episode: pass it to MayContinue and Continue, and call MarkRead.
// Otherwise it is for one pod: pass it to AdoptPod.
func (v Event) Unread() (wholeEpisode, pod bool) {
	return v.Episode.origin == inheritedUnread, v.Episode.unread[v.Target]
}

// MayContinue reports whether the episode can be the one that an earlier agent's Warning is about. It cannot if that
// agent would have renewed the Warning by now, or would have raised a condition for a finding that had lasted so long.
func (t *Tracker) MayContinue(e *Episode, warning Record) bool {
	const longestRestart = 5 * time.Minute
	isRecent := e.announcedAt.Sub(warning.At) <= RenewAfter+longestRestart
	fitsCondition := e.finding.Condition() == "" || t.hasAdoptedCondition(e) || e.announcedAt.Sub(warning.Since) <= e.finding.Entry().ConditionAfter+longestRestart
	return !warning.Since.IsZero() && (warning.Since.Equal(e.since) || (isRecent && fitsCondition))
}

// Continue takes over an earlier agent's Warning and its start. The Warnings on the episode's other pods are then unread.
func (v Event) Continue(warning Record) {
	v.Episode.since = warning.Since
	v.Done(warning)
	for pod := range v.Episode.joined {
		v.Episode.unread[pod] = pod != v.Target
	}
}

// MarkRead records that an earlier agent's Events about the episode have been looked for.
func (e *Episode) MarkRead() { e.origin = inherited }

// AdoptPod takes the Warning that was found on the pod, or a zero Record. One with the episode's start need not be written again.
func (v Event) AdoptPod(warning Record) {
	delete(v.Episode.unread, v.Target)
	if !v.Resolved && warning.Since.Equal(v.Since) {
		v.Done(warning)
	}
}

// keepUnreadPods adds the pods that recovered before a new agent had read their Warnings, so that they get their Resolved.
func (e *Episode) keepUnreadPods(latest diagnose.Finding, now time.Time) diagnose.Finding {
	if e.origin == own || e.phase == tentative || now.Sub(e.announcedAt) > time.Minute {
		return latest
	}
	latest.Pods = slices.Clip(latest.Pods)
	for _, pod := range e.finding.Pods {
		if _, known := e.warnings[Target(pod.PodRef)]; !known && indexOfPod(latest, pod.UID) < 0 {
			latest.Pods = append(latest.Pods, pod)
		}
	}
	return latest
}

// NoteCleared takes the reason and message of a condition that has been set to False. If an earlier agent raised it and
// this one never saw the finding, the Node needs a Resolved Event.
func (t *Tracker) NoteCleared(reason diagnose.Reason, message string) {
	if t.found[reason] {
		return
	}
	e := newEpisode()
	e.phase, e.finding.Reason, e.since, e.absent = ended, reason, t.now, t.now
	e.warnings[node] = Record{Text: Text{Data: api.EventFinding{Reason: reason, Summary: message}}, Since: t.now}
	t.episodes = append(t.episodes, e)
}
