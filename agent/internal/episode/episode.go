// Package episode follows each finding from its start to its end, and decides
// which Events and conditions it should have. It does no I/O and reads no clock.
package episode

import (
	"maps"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// phase is how far an episode has come. It never goes back.
type phase int

const (
	// tentative means that the finding is too young or too unsure for an Event.
	tentative phase = iota
	// announced means that it should have its Warnings.
	announced
	// raised means that it should have its condition too.
	raised
	// ended means that it has gone. The episode is kept until its last Events are written.
	ended
)

// Episode is one occurrence of a finding.
type Episode struct {
	phase  phase
	origin origin
	// finding is the latest that was not tentative, if there has been one.
	finding diagnose.Finding
	history history

	// since is the start that is reported. It is firstSince, the finding's start when it was announced, unless an earlier agent reported another.
	since, firstSince time.Time
	// announcedAt is when it left the tentative phase. joined has the time at which each of its pods became part of it.
	announcedAt time.Time
	joined      map[Target]time.Time
	// seen is the last diagnosis that had the finding, and confirmed the last in which it was not tentative.
	// Both are zero if only an earlier agent saw it.
	seen, confirmed time.Time
	// absent is the first diagnosis that lacked the finding. It is zero while the finding is there.
	absent time.Time

	// returns counts the episodes of the same finding that came closely before this one.
	returns int
	// earlier sums up those that ended before the Node's Warning could report them.
	earlier repeats
	// siblings has the subjects of the other findings of its reason that its pods had when it was last seen.
	siblings []string

	// warnings has the last Warning that was written on each object.
	warnings map[Target]Record
	// closed has the objects that need no Resolved, or have had it.
	closed map[Target]bool
	// unread has the pods that an earlier agent has probably warned, until their Events have been read.
	unread map[Target]bool

	// restored says that it comes from an earlier agent's file, and endUnseen that no agent saw it end.
	restored, endUnseen bool
	// warnedBefore has the Warnings that an earlier agent saved as written, for an episode that this one continues.
	warnedBefore map[Target]Record
}

func newEpisode() *Episode {
	return &Episode{warnings: map[Target]Record{}, closed: map[Target]bool{}, unread: map[Target]bool{}}
}

// Finding returns the latest finding that was not tentative.
func (e *Episode) Finding() diagnose.Finding { return e.finding }

// Since returns the start that the episode's Events report, which may be an earlier agent's.
func (e *Episode) Since() time.Time { return e.since }

// Described returns the finding as the Node's Warning words it, which keeps the evidence that the latest may have lost.
func (e *Episode) Described() diagnose.Finding { return e.history.finding }

// Sightings returns the last diagnosis that had the finding, and the first since then that lacked it, which may be zero.
func (e *Episode) Sightings() (seen, absent time.Time) { return e.seen, e.absent }

func (e *Episode) isActive() bool { return e.phase == announced || e.phase == raised }

// key is what all the episodes of one finding have in common.
type key struct {
	reason  diagnose.Reason
	subject string
}

func keyOf(f diagnose.Finding) key { return key{f.Reason, f.Subject} }

// notePods updates joined, and forgets the pods that left so long ago that their Warning has expired.
func (e *Episode) notePods(now time.Time) {
	joined := make(map[Target]time.Time, len(e.finding.Pods))
	for _, pod := range e.finding.Pods {
		at, ok := e.joined[Target(pod.PodRef)]
		if !ok {
			at = now
		}
		joined[Target(pod.PodRef)] = at
	}
	e.joined = joined
	maps.DeleteFunc(e.warnings, func(target Target, last Record) bool {
		_, stays := joined[target]
		return !stays && !target.IsNode() && now.Sub(last.At) > EventLifetime
	})
}

func indexOfPod(f diagnose.Finding, uid string) int {
	return slices.IndexFunc(f.Pods, func(pod diagnose.AffectedPod) bool { return pod.UID == uid })
}

func sharePod(a, b diagnose.Finding) bool {
	return slices.ContainsFunc(a.Pods, func(pod diagnose.AffectedPod) bool { return indexOfPod(b, pod.UID) >= 0 })
}
