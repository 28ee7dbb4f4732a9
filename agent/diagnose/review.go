package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Verdict is what a saved log proves.
type Verdict struct {
	// Findings has root causes first. Those that are over come after the rest.
	Findings []SavedFinding
	// PassedOver counts the lines of errors that were routine, or too brief to have done harm.
	PassedOver int
}

// SavedFinding is a finding in a saved log. Of its Finding, Pods and Evidence are not filled in.
type SavedFinding struct {
	Finding
	// Lines are those that show the cause itself, without those of the pods that it holds up.
	Lines facts.Span
	// Over says that the log shows a recovery, or goes on for long without the error.
	Over bool
	// PodNames has NAMESPACE/NAME, or the name or the UID where the log gives no more.
	PodNames []string
	Quotes   []string
}

// maxQuotes is how many different lines a finding gives as evidence.
const maxQuotes = 3

// Review judges a node by its saved log alone, with the catalogue's order and hiding.
func Review(log facts.SavedLog) Verdict {
	clues := cluesIn(log)
	proven := sift(log, clues)
	explain(proven)

	var verdict Verdict
	type subject struct {
		reason Reason
		shared string
	}
	groups := map[subject][]*clue{}
	for _, c := range clues {
		if c.root == nil && c.proven {
			key := subject{c.reason, c.shared}
			groups[key] = append(groups[key], c)
		} else if !c.proven && c.Kernel.Kind != facts.TaskBlocked {
			verdict.PassedOver += c.Count + c.Unlisted.Count
		}
	}
	for _, group := range groups {
		verdict.Findings = append(verdict.Findings, findingOf(log, group))
	}
	slices.SortFunc(verdict.Findings, CompareSaved)
	return verdict
}

// CompareSaved orders the findings of any number of nodes.
func CompareSaved(a, b SavedFinding) int {
	return cmp.Or(compareBools(a.Over, b.Over), cmp.Compare(Rank(a.Reason), Rank(b.Reason)), a.Lines.First.Compare(b.Lines.First), cmp.Compare(a.Subject, b.Subject))
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	default:
		return 1
	}
}

func findingOf(log facts.SavedLog, group []*clue) SavedFinding {
	// One that goes on speaks before one that is over.
	slices.SortStableFunc(group, func(a, b *clue) int { return compareBools(a.isOver(log), b.isOver(log)) })
	first := group[0]
	entry, _ := Lookup(first.reason)
	f := SavedFinding{Over: true, Finding: Finding{Reason: first.reason, Subject: first.shared, Owner: cmp.Or(first.owner, entry.Owner), Next: first.next}}
	f.entry = entry.within(minors{first: log.LeastMinor})

	pods, things, symptoms := map[string]bool{}, map[string]bool{}, map[string]bool{}
	var endedAt time.Time
	recovered, unlisted := true, false
	for _, c := range group {
		f.Lines.Add(c.Span)
		f.Lines.Add(c.Unlisted)
		things[c.thing] = true
		recovered, endedAt, unlisted = recovered && c.Ended, latest(endedAt, c.EndedAt), unlisted || c.Unlisted.Count > 0
		f.quote(c)
		for _, part := range append([]*clue{c}, c.symptoms...) {
			pods[part.pod], symptoms[string(part.reason)] = true, true
			f.Over = f.Over && (c.Ended || part.isOver(log))
		}
	}
	for _, c := range group {
		for _, symptom := range c.symptoms {
			// An outage starts with its first error, which may be a vaguer one.
			if f.quote(symptom); slices.Contains(outageOrder, symptom.reason) {
				f.Lines.Add(symptom.Span)
			}
		}
	}
	delete(symptoms, string(f.Reason))
	f.PodNames, f.Summary = names(pods), first.says
	if things := names(things); len(things) > 0 {
		f.Summary += fmt.Sprintf(" (%s %s)", agree(len(things), first.noun, first.noun+"s"), list(things))
	}
	f.Summary += "."
	add := func(applies bool, sentence string) {
		if applies {
			f.Summary += " " + sentence
		}
	}
	add(first.aside != "", first.aside)
	add(len(symptoms) > 0, "That explains the lines that look like "+list(names(symptoms))+".")
	add(unlisted, "The log has more of this than can be listed.")
	if facts.IsDated(f.Lines.First) {
		f.Since = f.Lines.First
	} else {
		add(!f.Lines.Last.IsZero(), fmt.Sprintf("Its lines are from %s to %s.", nameTime(f.Lines.First), nameTime(f.Lines.Last)))
	}
	add(recovered, "It is over: the log shows a recovery"+strings.TrimSuffix(" at "+nameTime(endedAt), " at "+nameTime(time.Time{}))+".")
	add(f.Over && !recovered, "It seems to be over: the log goes on for "+nameDuration(log.Kubelet.Last.Sub(f.Lines.Last))+" without it.")
	add(!f.Over && !slices.ContainsFunc(group, (*clue).isSure), "The lines span too little time to show whether it lasted.")
	return f
}

func (f *SavedFinding) quote(c *clue) {
	if text := c.Signal.Error; len(f.Quotes) < maxQuotes && text != "" && !slices.ContainsFunc(f.Quotes, func(quoted string) bool {
		return strings.Contains(quoted, text) || strings.Contains(text, quoted)
	}) {
		f.Quotes = append(f.Quotes, text)
	}
}

func names(set map[string]bool) []string {
	delete(set, "")
	return slices.Sorted(maps.Keys(set))
}

func nameTime(t time.Time) string {
	if facts.IsDated(t) {
		return stamp(t)
	}
	return fmt.Sprintf("uptime %.0f s", t.Sub(time.Time{}).Seconds())
}
