package saved

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// firstBackoff follows an operation's first failure.
	firstBackoff = 500 * time.Millisecond
	// minKernelRepeats are proof in a kernel's log that is no excerpt.
	minKernelRepeats = 3
)

// weigh marks the clues that show harm as Proven.
func weigh(log facts.SavedLog, clues []*rule.Clue) {
	excerpt, timeouts, byReason := rule.IsExcerpt(log), map[facts.PodRef][]*rule.Clue{}, map[rule.Reason][]*rule.Clue{}
	var missBackoff time.Duration
	for _, c := range clues {
		byReason[c.Reason] = append(byReason[c.Reason], c)
		if c.Signal.Kind == facts.VolumeWaitTimedOut && c.Pod != (facts.PodRef{}) {
			timeouts[c.Pod] = append(timeouts[c.Pod], c)
		}
		if isCacheMiss(c) {
			missBackoff = max(missBackoff, c.Backoff)
		}
	}
	for _, c := range clues {
		// A pod that times out shows that the error before it did harm.
		timedOut := !c.Ended && !c.Routine && slices.ContainsFunc(timeouts[c.Pod], func(t *rule.Clue) bool { return rule.Overlap(c.Span, t.Span, facts.VolumeWait+time.Minute) })
		switch {
		case c.Weak:
		case c.Ended && !c.Final && (c.EndsByItself || excerpt) && c.Kernel.Kind == 0:
			c.Proven = c.Lasted >= rule.ConditionDelay
		case c.IsSure(), timedOut:
			c.Proven = true
		case c.Ended, c.Routine, isCacheMiss(c) && missBackoff == firstBackoff:
		case c.Kernel.Kind != 0:
			c.Proven = log.Kernel.Count < rule.ExcerptLines || c.Count >= minKernelRepeats
		default:
			c.Proven = excerpt
		}
	}
	for _, entry := range rule.Catalogue() {
		own := byReason[entry.Reason]
		if entry.Saved.Weigh != nil {
			entry.Saved.Weigh(log, own, clues)
		}
		joinBriefErrors(own)
	}
}

// isCacheMiss is true of a Secret or ConfigMap that was not there within the second that the kubelet waits.
func isCacheMiss(c *rule.Clue) bool {
	return c.Signal.Cause == facts.CacheNotSynced || c.Signal.Cause == facts.SourceNotWatched
}

// joinBriefErrors takes one reason's clues. Once a cause is plain, its briefer errors at that time are part of it.
func joinBriefErrors(clues []*rule.Clue) {
	var proven rule.Timeline
	for _, c := range clues {
		if c.Proven {
			proven.Add(c)
		}
	}
	for _, c := range clues {
		c.Proven = c.Proven || (!c.Routine && proven.IsNear(c))
	}
}
