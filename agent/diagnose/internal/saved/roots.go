package saved

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// roots maps each symptom to the error that explains it.
type roots map[*rule.LoggedError]*rule.LoggedError

// of follows the chain to its end. A root cause is its own root.
func (r roots) of(e *rule.LoggedError) *rule.LoggedError {
	for r[e] != nil {
		e = r[e]
	}
	return e
}

// findRoots maps each error to one that hides it and covers its time, if there is any.
func findRoots(errs []*rule.LoggedError) roots {
	type key struct {
		reason rule.Reason
		// link is empty for the timeline of all the reason's errors.
		link string
	}
	timelines, found := map[key]rule.Timeline{}, roots{}
	for _, e := range errs {
		for _, link := range append([]string{""}, e.Links...) {
			timeline := timelines[key{e.Reason, link}]
			timeline.Add(e)
			timelines[key{e.Reason, link}] = timeline
		}
	}
	for _, e := range errs {
		// A symptom is retried, or times out, after its cause has ended. On a dead path, requests time out a minute before a connect does.
		slack := max(e.Signal.Kind.MaxQuiet(), 90*time.Second)
		covers := func(s facts.Span) bool {
			return facts.IsDated(s.First) != facts.IsDated(e.First) || (s.First.Sub(e.First) <= slack && e.Last.Sub(s.Last) <= slack)
		}
		for _, reason := range e.HiddenBy {
			if _, occurs := timelines[key{reason, ""}]; !occurs {
				continue
			}
			links := slices.Clip(e.Links)
			if explainsUnlinked(reason, e) {
				links = append(links, "")
			}
			for _, link := range links {
				if root := timelines[key{reason, link}].Find(covers); found[e] == nil && root != nil && found.of(root) != e {
					found[e] = root
				}
			}
		}
	}
	found.addVague(errs)
	return found
}

// maxVague bounds the pairs that addVague compares. A log with more has the lines that link them.
const maxVague = 1 << 20

// addVague maps each error that gives no cause to a more exact one about the same wait, although their lines do not name the pod alike.
func (r roots) addVague(errs []*rule.LoggedError) {
	compared := 0
	for _, e := range errs {
		if entry, _ := rule.Lookup(e.Reason); !entry.Fallback || r[e] != nil {
			continue
		}
		for _, cause := range errs {
			if compared++; compared > maxVague {
				return
			}
			if rule.Rank(cause.Reason) < rule.Rank(e.Reason) && isSameWait(cause, e) && r.of(cause) != e {
				r[e] = cause
				break
			}
		}
	}
}

func isSameWait(cause, vague *rule.LoggedError) bool {
	c, v := cause.Signal, vague.Signal
	var none facts.PodRef
	switch {
	case cause.Kernel.Kind != 0, !rule.Overlap(cause.Span, vague.Span, v.Kind.MaxQuiet()), cause.Ended && !vague.Ended:
		return false
	case cause.Pod != none && vague.Pod != none && cause.Pod != vague.Pod && (c.Pod.UID == "" || c.Pod.UID != v.Pod.UID):
		return false
	case v.Kind == facts.VolumeWaitTimedOut:
		return isOfSetUp(cause)
	case v.Kind == facts.MountFailed && v.Volume == "": // The mounter logs each failure without its volume, too.
		return isOfSetUp(cause)
	default:
		return stageOf(vague) == stageOf(cause) && v.Volume == ""
	}
}

func stageOf(e *rule.LoggedError) rule.Stage {
	if entry, _ := rule.Lookup(e.Reason); e.Stage == "" && len(entry.Stages) > 0 {
		return entry.Stages[0]
	}
	return e.Stage
}

// isOfSetUp reports whether the error keeps a volume from being set up.
func isOfSetUp(e *rule.LoggedError) bool {
	return slices.Contains([]facts.SignalKind{facts.MountFailed, facts.VolumeLookupFailed, facts.AttachPending, facts.AttachError, facts.OwnershipSlow}, e.Signal.Kind) ||
		(e.Signal.Kind == facts.OtherError && slices.Contains(rule.VolumeStages, stageOf(e)))
}

func explainsUnlinked(root rule.Reason, e *rule.LoggedError) bool {
	if entry, _ := rule.Lookup(root); entry.Saved.Explains != nil {
		return entry.Saved.Explains(e)
	}
	return e.Signal.Kind == facts.VolumeWaitTimedOut && e.Pod == (facts.PodRef{}) // As in Events that were pasted without their pod's name.
}
