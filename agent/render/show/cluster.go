package show

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/cluster/judge"
	"github.com/nodesleuth/nodesleuth/agent/render"
)

// Storage adds the answer of kubectl sleuth volume, with no name.
func Storage(page *render.Page, report judge.StorageReport) {
	if volumes := judge.Count(report.Volumes, "volume"); len(report.Findings) == 0 {
		nothingFound(page, report.Report, "Nothing is stuck or at risk, among "+volumes+".")
	} else {
		page.Line(render.Strong, judge.Count(len(report.Findings), "finding")+", among "+volumes+".")
	}
	for _, f := range report.Findings {
		page.Cause(f)
		advice(page, f)
	}
	var stuck, attachers []render.Row
	for _, a := range report.Attachments {
		stuck = append(stuck, render.Row{Cells: []string{a.Volume, fmt.Sprintf("%s (%s)", a.Node, a.NodeState), a.State, judge.Age(a.Since, report.Time), a.Error}})
	}
	table(page, []string{"STUCK VOLUME", "NODE", "ATTACHMENT", "FOR", "ERROR"}, stuck)
	for _, a := range report.Attachers {
		attachers = append(attachers, render.Row{Cells: []string{a.Driver, string(a.Health), cmp.Or(strings.Join(a.Risks, ", "), "none seen"), a.Because}})
	}
	table(page, []string{"ATTACHER", "HEALTH", "RISKS", "BECAUSE"}, attachers)
	unseen(page, report.Report)
}

// maxNodes is how many a line names.
const maxNodes = 10

// Fleet adds the answer of kubectl sleuth nodes.
func Fleet(page *render.Page, report judge.FleetReport) {
	share := func(n int) string { return fmt.Sprintf("%d of %s", n, judge.Count(report.Nodes, "node")) }
	headline := func(i int) {
		page.Line(render.Bad, fmt.Sprintf("%s: %s, %s", share(len(report.Causes[i].Nodes)), report.Causes[i].Reason, cmp.Or(string(report.Findings[i].Owner), "owner not known")))
	}
	for i := range report.Causes {
		headline(i)
	}
	if len(report.NotReady) > 0 {
		page.Line(render.Careful, share(len(report.NotReady))+": NotReady ("+judge.Some(report.NotReady, maxNodes)+")")
	}
	gaps := []struct {
		what  string
		nodes []judge.Gap
	}{
		{"no agent", report.NoAgent}, {"a stale heartbeat", report.Stale}, {"an agent that cannot check everything", report.Blind},
		{"unverified Events (anyone may have written them, so do not follow their advice)", report.Unverified},
	}
	for _, gap := range gaps {
		if len(gap.nodes) > 0 {
			page.Line(render.Careful, share(len(gap.nodes))+": "+gap.what)
		}
	}
	page.Line(render.Good, share(report.Healthy)+": no problem")

	for i, f := range report.Findings {
		page.Gap()
		headline(i)
		page.Line(render.Plain, "  Nodes: "+judge.Some(report.Causes[i].Nodes, maxNodes))
		page.Line(render.Plain, fmt.Sprintf("  First, %s ago: %s", judge.Age(f.Since, report.Time), f.Message))
		advice(page, f)
	}
	for _, gap := range gaps {
		var lines []string
		for _, node := range gap.nodes {
			lines = append(lines, node.Node+": "+node.Detail)
		}
		page.List(render.Careful, "Nodes with "+gap.what, capped(lines))
	}
	unseen(page, report.Report)
}
