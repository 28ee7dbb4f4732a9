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
	return found
}

func explainsUnlinked(root rule.Reason, e *rule.LoggedError) bool {
	if entry, _ := rule.Lookup(root); entry.Saved.Explains != nil {
		return entry.Saved.Explains(e)
	}
	return e.Signal.Kind == facts.VolumeWaitTimedOut && e.Pod == (facts.PodRef{}) // As in Events that were pasted without their pod's name.
}
