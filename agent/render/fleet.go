package render

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
)

// maxNodes is how many a line names.
const maxNodes = 10

// Fleet prints the answer of kubectl sleuth nodes, and returns its outcome.
func Fleet(out io.Writer, format Format, report api.FleetReport) error {
	var blind error
	if report.Nodes > 0 && len(report.NoAgent)+len(report.Stale) == report.Nodes {
		blind = errors.New("cannot tell: no node has an agent that reports")
	}
	return cmp.Or(write(out, format, report, describeFleet), Outcome(len(report.Findings)), blind)
}

func describeFleet(page *Page, report api.FleetReport) {
	share := func(n int) string { return fmt.Sprintf("%d of %s", n, words.Count(report.Nodes, "node")) }
	headline := func(i int) {
		page.Line(Bad, fmt.Sprintf("%s: %s, %s", share(len(report.Causes[i].Nodes)), report.Causes[i].Reason, cmp.Or(string(report.Findings[i].Owner), "owner not known")))
	}
	for i := range report.Causes {
		headline(i)
	}
	if len(report.NotReady) > 0 {
		page.Line(Careful, share(len(report.NotReady))+": NotReady ("+page.some(report.NotReady, maxNodes)+")")
	}
	gaps := []struct {
		what  string
		nodes []api.Gap
	}{
		{"no agent", report.NoAgent}, {"a stale heartbeat", report.Stale}, {"an agent that cannot check everything", report.Blind},
		{"unverified Events (anyone may have written them, so do not follow their advice)", report.Unverified},
	}
	for _, gap := range gaps {
		if len(gap.nodes) > 0 {
			page.Line(Careful, share(len(gap.nodes))+": "+gap.what)
		}
	}
	page.Line(Good, share(report.Healthy)+": no problem")

	for i, f := range report.Findings {
		page.Gap()
		headline(i)
		page.Line(Plain, "  Nodes: "+page.some(report.Causes[i].Nodes, maxNodes))
		page.Line(Plain, fmt.Sprintf("  First, %s ago: %s", words.Age(f.Since, report.Time), f.Message))
		advice(page, f)
	}
	for _, gap := range gaps {
		var lines []string
		for _, node := range gap.nodes {
			lines = append(lines, node.Node+": "+node.Detail)
		}
		page.List(Careful, "Nodes with "+gap.what, page.capped(lines))
	}
	unseen(page, report.Report)
}
