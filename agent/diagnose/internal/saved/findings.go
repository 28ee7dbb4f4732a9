// Package saved judges a saved log by what each reason's entry says of it. How long an error lasts stands in for the node's state.
package saved

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// maxQuotes is how many different lines a finding gives as evidence.
const maxQuotes = 3

// Findings gives each reason's findings, and counts the lines of errors that were routine, or too brief to have done harm.
func Findings(log facts.SavedLog) (findings map[rule.Reason][]rule.Finding, passedOver int) {
	clues := readClues(log)
	weigh(log, clues)
	for _, c := range clues {
		if !c.Proven && c.Kernel.Kind != facts.TaskBlocked { // The call trace that follows is counted in its place.
			passedOver += c.Count + c.Unlisted.Count
		}
	}
	clues = slices.DeleteFunc(clues, func(c *rule.Clue) bool { return !c.Proven })

	type key struct {
		reason  rule.Reason
		subject string
	}
	causes, symptoms, found := map[key][]*rule.Clue{}, map[*rule.Clue][]*rule.Clue{}, findRoots(clues)
	for _, c := range clues {
		if root := found.of(c); root != c {
			symptoms[root] = append(symptoms[root], c)
		} else {
			causes[key{c.Reason, c.Subject}] = append(causes[key{c.Reason, c.Subject}], c)
		}
	}
	findings = map[rule.Reason][]rule.Finding{}
	for cause, group := range causes {
		findings[cause.reason] = append(findings[cause.reason], findingOf(log, group, symptoms))
	}
	return findings, passedOver
}

// isOver reports whether the log shows a recovery, or the silence that means one.
func isOver(log facts.SavedLog, c *rule.Clue) bool {
	return c.Ended || (c.Kernel.Kind == 0 && !rule.IsExcerpt(log) && facts.IsDated(c.Last) && log.Kubelet.Last.Sub(c.Last) > c.Signal.Kind.MaxQuiet())
}

func findingOf(log facts.SavedLog, group []*rule.Clue, symptoms map[*rule.Clue][]*rule.Clue) rule.Finding {
	// A clue that goes on speaks before one that is over.
	slices.SortStableFunc(group, func(a, b *rule.Clue) int { return falseFirst(isOver(log, a), isOver(log, b)) })
	first, lines := group[0], &rule.LogLines{Over: true}
	f := rule.Finding{Subject: first.Subject, Owner: first.Owner, Stage: first.Stage, Next: first.Next, Log: lines}
	var lookalikes []string
	for _, c := range group {
		lines.Add(c.Span)
		lines.Add(c.Unlisted)
		addQuote(lines, c)
		for _, part := range append([]*rule.Clue{c}, symptoms[c]...) {
			lines.Over = lines.Over && (c.Ended || isOver(log, part))
			if part.Pod != (facts.PodRef{}) {
				f.Pods = append(f.Pods, rule.AffectedPod{PodRef: part.Pod})
			}
			if part.Reason != first.Reason {
				lookalikes = append(lookalikes, string(part.Reason))
			}
		}
		if c.Noun == "volume" && c.Thing != "" {
			f.Volumes = append(f.Volumes, c.Thing)
		}
	}
	for _, c := range group {
		for _, symptom := range symptoms[c] {
			addQuote(lines, symptom)
			// An outage starts with its first error, which may be a vaguer one.
			if entry, _ := rule.Lookup(symptom.Reason); entry.CutsOffKubelet {
				lines.Add(symptom.Span)
			}
		}
	}
	slices.SortFunc(f.Pods, func(a, b rule.AffectedPod) int { return cmp.Compare(a.String(), b.String()) })
	f.Pods = slices.CompactFunc(f.Pods, func(a, b rule.AffectedPod) bool { return a.PodRef == b.PodRef })
	if facts.IsDated(lines.First) {
		f.Since = lines.First
	}
	f.Summary = summarize(log, group, lines, rule.SortedSet(lookalikes))
	return f
}

func summarize(log facts.SavedLog, group []*rule.Clue, lines *rule.LogLines, lookalikes []string) string {
	var things []string
	var endedAt time.Time
	recovered, unlisted := true, false
	for _, c := range group {
		recovered, endedAt, unlisted = recovered && c.Ended, rule.Latest(endedAt, c.EndedAt), unlisted || c.Unlisted.Count > 0
		if c.Thing != "" {
			things = append(things, c.Thing)
		}
	}
	first, summary := group[0], group[0].Says
	if things = rule.SortedSet(things); len(things) > 0 {
		summary += fmt.Sprintf(" (%s %s)", rule.Agree(len(things), first.Noun, first.Noun+"s"), rule.List(things))
	}
	summary += "."
	add := func(applies bool, sentence string) {
		if applies {
			summary += " " + sentence
		}
	}
	add(first.Aside != "", first.Aside)
	add(len(lookalikes) > 0, "That explains the lines that look like "+rule.List(lookalikes)+".")
	add(unlisted, "The log has more of this than can be listed.")
	add(!facts.IsDated(lines.First) && !lines.Last.IsZero(), fmt.Sprintf("Its lines are from %s to %s.", nameTime(lines.First), nameTime(lines.Last)))
	add(recovered && endedAt.IsZero(), "It is over: the log shows a recovery.")
	add(recovered && !endedAt.IsZero(), "It is over: the log shows a recovery at "+nameTime(endedAt)+".")
	add(lines.Over && !recovered, "It seems to be over: the log goes on for "+rule.NameDuration(log.Kubelet.Last.Sub(lines.Last))+" without it.")
	add(!lines.Over && !slices.ContainsFunc(group, (*rule.Clue).IsSure), "The lines span too little time to show whether it lasted.")
	return summary
}

func addQuote(lines *rule.LogLines, c *rule.Clue) {
	if text := c.Signal.Error; len(lines.Quotes) < maxQuotes && text != "" && !slices.ContainsFunc(lines.Quotes, func(quoted string) bool {
		return strings.Contains(quoted, text) || strings.Contains(text, quoted)
	}) {
		lines.Quotes = append(lines.Quotes, text)
	}
}

func nameTime(t time.Time) string {
	if facts.IsDated(t) {
		return rule.Stamp(t)
	}
	return fmt.Sprintf("uptime %.0f s", t.Sub(time.Time{}).Seconds())
}

// Compare orders the findings of any number of saved logs: root causes first, and last those that are over.
func Compare(a, b rule.Finding) int {
	return cmp.Or(falseFirst(a.Log.Over, b.Log.Over), cmp.Compare(rule.Rank(a.Reason), rule.Rank(b.Reason)), a.Log.First.Compare(b.Log.First), cmp.Compare(a.Subject, b.Subject))
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	default:
		return 1
	}
}
