package saved

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// roots maps each symptom to the clue that explains it.
type roots map[*rule.Clue]*rule.Clue

// of follows the chain to its end. A root cause is its own root.
func (r roots) of(c *rule.Clue) *rule.Clue {
	for r[c] != nil {
		c = r[c]
	}
	return c
}

// findRoots gives each clue to one that hides it, and whose time covers its own.
func findRoots(clues []*rule.Clue) roots {
	type key struct {
		reason rule.Reason
		// link is empty for the timeline of all the reason's clues.
		link string
	}
	timelines, found := map[key]rule.Timeline{}, roots{}
	for _, c := range clues {
		for _, link := range append([]string{""}, c.Links...) {
			timeline := timelines[key{c.Reason, link}]
			timeline.Add(c)
			timelines[key{c.Reason, link}] = timeline
		}
	}
	for _, c := range clues {
		// A symptom is retried, or times out, after its cause has ended. On a dead path, requests time out a minute before a connect does.
		slack := max(c.Signal.Kind.MaxQuiet(), 90*time.Second)
		covers := func(s facts.Span) bool {
			return facts.IsDated(s.First) != facts.IsDated(c.First) || (s.First.Sub(c.First) <= slack && c.Last.Sub(s.Last) <= slack)
		}
		for _, reason := range c.HiddenBy {
			if _, occurs := timelines[key{reason, ""}]; !occurs {
				continue
			}
			links := slices.Clip(c.Links)
			if explainsUnlinked(reason, c) {
				links = append(links, "")
			}
			for _, link := range links {
				if root := timelines[key{reason, link}].Find(covers); found[c] == nil && root != nil && found.of(root) != c {
					found[c] = root
				}
			}
		}
	}
	return found
}

func explainsUnlinked(root rule.Reason, c *rule.Clue) bool {
	if entry, _ := rule.Lookup(root); entry.Saved.Explains != nil {
		return entry.Saved.Explains(c)
	}
	return c.Signal.Kind == facts.VolumeWaitTimedOut && c.Pod == (facts.PodRef{}) // As in Events that were pasted without their pod's name.
}
