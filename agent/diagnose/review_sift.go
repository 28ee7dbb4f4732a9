package diagnose

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// A log of longLines that spans longSpan shows whether an error lasted. Anything less is an excerpt, picked for what it says.
	longLines = 50
	longSpan  = time.Minute
	// firstBackoff follows an operation's first failure.
	firstBackoff = 500 * time.Millisecond
	// attachPatience is how long a healthy attach may take.
	attachPatience = 30 * time.Second
	// sandboxLife is more than the syncs that follow the loss of one sandbox take.
	sandboxLife = 30 * time.Second
)

func isLong(log facts.SavedLog) bool {
	return log.Kubelet.Count >= longLines && log.Kubelet.Length() >= longSpan
}

// isOver reports whether the log shows a recovery, or the silence that means one.
func (c *clue) isOver(log facts.SavedLog) bool {
	return c.Ended || (c.Kernel.Kind == 0 && isLong(log) && facts.IsDated(c.Last) && log.Kubelet.Last.Sub(c.Last) > c.Signal.Kind.MaxQuiet())
}

// lasted is how long the harm is known to have gone on.
func (c *clue) lasted() time.Duration {
	lasted := max(c.Length(), c.Backoff, c.Signal.Stalled)
	switch {
	case c.Signal.Kind == facts.VolumeWaitTimedOut, c.Signal.Cause == facts.CallTimedOut:
		return lasted + csiCallLimit
	case c.Ended && (c.Kernel.Kind != 0 || c.reason == VolumeAttachedElsewhere): // These are not repeated.
		return max(lasted, c.EndedAt.Sub(c.First))
	}
	return lasted
}

// isFinal reports whether one such line is proof.
func (c *clue) isFinal() bool {
	if c.Kernel.Kind != 0 {
		return c.reason != CephUnreachable && (c.Kernel.Kind != facts.ServerSilent || !c.Ended)
	}
	return !c.Ended && (c.Signal.Kind == facts.CertificateFailed ||
		slices.Contains([]Reason{CgroupDriverMismatch, FilesystemCorrupt, VolumeNodeAffinityConflict}, c.reason))
}

func (c *clue) isSure() bool { return c.isFinal() || c.lasted() >= c.patience() }

// patience is how long such errors go on in a healthy cluster.
func (c *clue) patience() time.Duration {
	s := c.Signal
	switch {
	case s.Kind == facts.PLEGStalled && s.Stalled == 0:
		return firstRelistPatience
	case s.Cause == facts.NotMarkedInUse:
		return time.Minute
	case s.Kind == facts.AttachPending:
		return attachPatience
	case c.reason == PodSandboxChurn:
		return sandboxLife
	case c.AtStart && (c.reason == NetworkPluginNotReady || c.reason == CSIDriverUnavailable): // Their pods have yet to start.
		return conditionDelay
	}
	entry, _ := Lookup(c.reason)
	return max(entry.EventAfter, denialSpan)
}

// isRoutine reports whether healthy nodes log this so often that even an excerpt must show it lasting.
func (c *clue) isRoutine() bool {
	switch s := c.Signal; {
	case s.Kind == facts.PLEGStalled, s.Kind == facts.RelistFailed && c.AtStart, s.Cause == facts.NotMarkedInUse, c.Kernel.Kind == facts.TaskBlocked:
		return true
	case s.Kind == facts.AttachPending && c.reason == VolumeNotAttached:
		return c.Backoff > 0 // Without one, someone has picked out these words.
	case c.AtStart:
		return slices.Contains([]Reason{NetworkPluginNotReady, CSIDriverUnavailable, VolumeSourceSyncTimeout, VolumeMetadataCorrupt}, c.reason) ||
			s.Kind == facts.RuntimeDown || s.Cause == facts.SourceNotWatched
	default:
		return c.Kernel.Kind == facts.OSDUnreachable && c.Count == 1
	}
}

// isFirstMiss is a Secret or ConfigMap that was not there within the second that the kubelet waits.
func (c *clue) isFirstMiss() bool {
	return c.Signal.Cause == facts.CacheNotSynced || c.Signal.Cause == facts.SourceNotWatched
}

// sift marks and returns the clues that show harm.
func sift(log facts.SavedLog, clues []*clue) []*clue {
	long, timeouts := isLong(log), map[string][]*clue{}
	var missBackoff time.Duration
	for _, c := range clues {
		if c.Signal.Kind == facts.VolumeWaitTimedOut && c.pod != "" {
			timeouts[c.pod] = append(timeouts[c.pod], c)
		}
		if c.isFirstMiss() {
			missBackoff = max(missBackoff, c.Backoff)
		}
	}
	for _, c := range clues {
		// A pod that times out shows that the error before it did harm.
		timedOut := !c.Ended && !c.isRoutine() && slices.ContainsFunc(timeouts[c.pod], func(t *clue) bool { return overlap(c.Span, t.Span, facts.VolumeWait+time.Minute) })
		switch {
		case c.Kernel.Kind == facts.MonitorLost:
		case c.Kernel.Kind == facts.TaskBlocked: // It counts only in an excerpt that has nothing better.
			c.proven = !c.Ended && log.Kernel.Count < longLines && len(clues) == 1
		case c.Ended && !c.isFinal() && (c.reason == VolumeNotAttached || !long) && c.Kernel.Kind == 0:
			c.proven = c.lasted() >= conditionDelay
		case c.isSure(), timedOut:
			c.proven = true
		case c.Ended, c.isRoutine(), c.isFirstMiss() && missBackoff == firstBackoff:
		case c.Kernel.Kind != 0:
			c.proven = log.Kernel.Count < longLines || c.Count >= minSlips
		default:
			c.proven = !long
		}
	}
	siftChurn(log, clues)
	if long {
		siftDenials(clues)
	}
	// Once a cause is plain, its briefer errors at that time are part of it.
	spells := map[Reason]*spellList{}
	for _, c := range clues {
		if c.proven {
			spellsOf(spells, c.reason).add(c)
		}
	}
	for _, c := range clues {
		if !c.proven && !c.isRoutine() {
			c.proven = spellsOf(spells, c.reason).find(func(s facts.Span) bool { return overlap(c.Span, s, denialSpan) }) != nil
		}
	}
	return slices.DeleteFunc(slices.Clone(clues), func(c *clue) bool { return !c.proven })
}

// siftChurn wants repeats, since every pod loses one sandbox at a reboot, and several pods, unless there is only an excerpt.
func siftChurn(log facts.SavedLog, clues []*clue) {
	cannotStart, repeated := map[facts.PodRef]bool{}, map[string]bool{}
	for _, run := range log.Runs {
		if run.Signal.Kind == facts.SandboxFailed || run.Signal.Kind == facts.NetworkNotReady {
			cannotStart[facts.PodRef{Name: run.Signal.Pod.Name}] = true
		}
	}
	var most int
	lost := slices.DeleteFunc(slices.Clone(clues), func(c *clue) bool { return c.reason != PodSandboxChurn })
	for _, c := range lost {
		// A pod whose new sandbox fails logs its loss at each retry.
		if c.proven = c.lasted() >= sandboxLife && !cannotStart[facts.PodRef{Name: c.Signal.Pod.Name}]; c.proven {
			repeated[c.pod], most = true, max(most, c.Count)
		}
	}
	if len(repeated) < 3 && (isLong(log) || (len(repeated) < 2 && most < 3)) {
		for _, c := range lost {
			c.proven = false
		}
	}
}

// siftDenials wants a pod that waits. The kubelet's watches outlive a pod that was deleted by force, and are refused for as long.
func siftDenials(clues []*clue) {
	var waits spellList
	for _, c := range clues {
		if c.pod != "" && (c.Signal.Cause == facts.NoRelationship || c.Signal.Cause == facts.CacheNotSynced) {
			waits.add(c)
		}
	}
	for _, c := range clues {
		if c.proven && c.Signal.Cause == facts.NoRelationship && c.pod == "" {
			c.proven = waits.find(func(s facts.Span) bool { return overlap(c.Span, s, denialSpan) }) != nil
		}
	}
}

// overlap holds for lines whose times cannot be compared.
func overlap(a, b facts.Span, slack time.Duration) bool {
	return facts.IsDated(a.First) != facts.IsDated(b.First) || (a.First.Sub(b.Last) <= slack && b.First.Sub(a.Last) <= slack)
}
