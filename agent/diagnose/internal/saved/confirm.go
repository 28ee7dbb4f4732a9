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
	// minKernelRepeats is how often a full kernel log must have an error to confirm it.
	minKernelRepeats = 3
)

// confirm marks the errors that show harm as Confirmed.
func confirm(log facts.SavedLog, errs []*rule.LoggedError) {
	timeouts, byReason := map[facts.PodRef][]*rule.LoggedError{}, map[rule.Reason][]*rule.LoggedError{}
	var missBackoff time.Duration
	for _, e := range errs {
		byReason[e.Reason] = append(byReason[e.Reason], e)
		if e.Signal.Kind == facts.VolumeWaitTimedOut && e.Pod != (facts.PodRef{}) {
			timeouts[e.Pod] = append(timeouts[e.Pod], e)
		}
		if isCacheMiss(e) {
			missBackoff = max(missBackoff, e.Backoff)
		}
	}
	for _, e := range errs {
		// A pod that times out shows that the error before it did harm.
		timedOut := !e.Ended && !e.Routine && slices.ContainsFunc(timeouts[e.Pod], func(t *rule.LoggedError) bool { return rule.Overlap(e.Span, t.Span, facts.VolumeWait+time.Minute) })
		switch excerpt := e.IsInExcerpt(log); {
		case e.Weak:
		case e.Ended && !e.Final && (e.EndsByItself || excerpt) && e.Kernel.Kind == 0:
			e.Confirmed = e.Lasted >= rule.ConditionDelay
		case e.IsSure(), timedOut:
			e.Confirmed = true
		case e.Ended, e.Routine, isCacheMiss(e) && missBackoff == firstBackoff:
		case e.Kernel.Kind != 0:
			e.Confirmed = log.Kernel.Count < rule.ExcerptLines || e.Count >= minKernelRepeats
		default:
			e.Confirmed = excerpt
		}
	}
	for _, entry := range rule.Catalogue() {
		own := byReason[entry.Reason]
		if entry.Saved.Confirm != nil {
			entry.Saved.Confirm(log, own, errs)
		}
		joinBriefErrors(own)
	}
}

// isCacheMiss is true of a Secret or ConfigMap that was not there within the second that the kubelet waits.
func isCacheMiss(e *rule.LoggedError) bool {
	return e.Signal.Cause == facts.CacheNotSynced || e.Signal.Cause == facts.SourceNotWatched
}

// joinBriefErrors takes one reason's errors, and also confirms the brief ones that are close in time to a confirmed one.
func joinBriefErrors(errs []*rule.LoggedError) {
	var confirmed rule.Timeline
	for _, e := range errs {
		if e.Confirmed {
			confirmed.Add(e)
		}
	}
	for _, e := range errs {
		e.Confirmed = e.Confirmed || (!e.Routine && confirmed.IsNear(e))
	}
}
