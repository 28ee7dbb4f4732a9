package render

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
)

const (
	// maxOfOneCause is how many findings of a reason a history describes in full.
	maxOfOneCause = 3
	// stillSeen is longer than an agent goes between two looks at a finding.
	stillSeen = 90 * time.Second
)

// History prints the answer of kubectl sleuth history, and returns its outcome.
func History(out io.Writer, format Format, report api.HistoryReport) error {
	err := write(out, format, report, describeHistory)
	if err == nil && report.Blind && len(report.Findings) == 0 {
		return errors.New("cannot tell: nothing was found, but not every agent's history could be read")
	}
	return cmp.Or(err, Outcome(len(report.Findings)))
}

func describeHistory(page *Page, report api.HistoryReport) {
	scope := "in the cluster"
	if report.Node != "" {
		scope = "on " + report.Node
	}
	if report.Pod != "" {
		scope = "for pod " + report.Pod + " " + scope
	}
	switch {
	case !report.Since.IsZero():
		scope += " since " + words.Stamp(report.Since)
	case len(report.Histories) == 1:
		scope += " since its history began, at " + words.Stamp(report.Histories[0].Began)
	case len(report.Histories) > 1:
		youngest := slices.MaxFunc(report.Histories, func(a, b api.HistorySpan) int { return a.Began.Compare(b.Began) })
		scope += fmt.Sprintf(" in %d nodes' histories, which all go back to %s", len(report.Histories), words.Stamp(youngest.Began))
	}
	switch {
	case len(report.Findings) > 0:
		page.Line(Strong, words.Count(len(report.Findings), "finding")+" "+scope+".")
	case report.Blind:
		page.Line(Careful, "Cannot tell what happened "+scope+": see what could not be seen, below.")
	case len(report.Events)+len(report.Conditions) > 0:
		page.Line(Careful, "No finding "+scope+". But Kubernetes itself shows trouble: see below.")
	default:
		nothingFound(page, api.Report{Unseen: report.Unseen}, "No finding "+scope+".")
	}
	timeline(page, report)
	pastCauses(page, report)

	var conditions, events, unasked []string
	for _, c := range report.Conditions {
		conditions = append(conditions, fmt.Sprintf("%s %s is %s since %s: %s", c.Node, c.Type, c.Status, words.Stamp(c.Since), c.Message))
	}
	for _, e := range report.Events {
		events = append(events, fmt.Sprintf("%s %s, %s (%s): %s", words.Stamp(e.Last), e.Object, e.Reason, words.Count(e.Count, "time"), e.Message))
	}
	nodes := map[string][]string{}
	for _, gap := range report.Unasked {
		nodes[gap.Detail] = append(nodes[gap.Detail], gap.Node)
	}
	for _, gap := range report.Unasked {
		if same := nodes[gap.Detail]; same[0] == gap.Node {
			unasked = append(unasked, "The agent on "+page.some(same, maxNodes)+": "+gap.Detail+".")
		}
	}
	page.List(Strong, "The Nodes' conditions", page.capped(conditions))
	page.List(Strong, "Kubernetes' own warnings", page.capped(events))
	page.Unverified(page.capped(report.Unverified))
	page.List(Careful, "Could not see", append(page.capped(unasked), page.capped(report.Unseen)...))
}

// timeline has the latest first, so that a table which is cut short loses the oldest.
func timeline(page *Page, report api.HistoryReport) {
	var rows []Row
	for _, f := range slices.SortedStableFunc(slices.Values(report.Findings), func(a, b api.PastFinding) int { return b.Since.Compare(a.Since) }) {
		row := Row{Cells: []string{words.Stamp(f.Since), "not seen", "", cmp.Or(f.Node, "-"), string(f.Reason), cmp.Or(page.some(f.Pods, 2), "-")}}
		switch row.Cells[2] = "over " + words.Age(f.Since, f.LastSeen); {
		case f.EndUnseen:
			row.Cells[1] = "by " + words.Stamp(f.Ended)
		case f.IsOver():
			row.Cells[1], row.Cells[2] = words.Stamp(f.Ended), words.Age(f.Since, f.Ended)
		case report.Time.Sub(f.LastSeen) <= stillSeen:
			row.Tone, row.Cells[1] = Bad, "not yet"
		}
		rows = append(rows, row)
	}
	table(page, []string{"BEGAN", "ENDED", "LASTED", "NODE", "REASON", "PODS"}, rows)
}

// pastCauses describes the latest findings of each reason. It gives steps only for those that may still go on.
func pastCauses(page *Page, report api.HistoryReport) {
	counts, shown := map[string]int{}, map[string]int{}
	for _, f := range report.Findings {
		counts[string(f.Reason)]++
	}
	for _, f := range report.Findings {
		reason := string(f.Reason)
		if shown[reason]++; shown[reason] > maxOfOneCause && !page.wide {
			if shown[reason] == counts[reason] {
				page.Gap()
				page.Line(Plain, fmt.Sprintf("%s has %s, which --output wide describes.", reason, words.Count(counts[reason]-maxOfOneCause, "earlier finding")))
			}
			continue
		}
		page.Cause(f.Finding)
		page.Line(Plain, "  "+ending(f, report.Time))
		if f.IsOver() && !page.wide {
			page.List(Strong, "Evidence", f.Evidence)
		} else {
			advice(page, f.Finding)
		}
	}
}

func ending(f api.PastFinding, now time.Time) (sentence string) {
	switch {
	case f.EndUnseen:
		sentence = fmt.Sprintf("It ended between %s and %s, while no agent could see it.", words.Stamp(f.LastSeen), words.Stamp(f.Ended))
	case f.IsOver():
		sentence = "It ended at " + words.Stamp(f.Ended) + "."
	case now.Sub(f.LastSeen) <= stillSeen:
		sentence = "It goes on."
	default:
		sentence = "It was last seen at " + words.Stamp(f.LastSeen) + ", and is not known to have ended."
	}
	if f.Returns > 0 {
		sentence += " It went and came back " + words.Count(f.Returns, "time") + "."
	}
	return sentence
}
