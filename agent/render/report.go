package render

import (
	"fmt"
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
)

// maxRows is how long a list may be. A wide page and JSON have it all.
const maxRows = 50

// steps gives each command a line of its own, to be copied whole.
func steps(page *Page, tone Tone, heading string, items []api.Step, numbered bool) {
	if len(items) == 0 {
		return
	}
	page.Gap()
	page.Line(tone, heading+":")
	for i, item := range items {
		bullet := "  - "
		if numbered {
			bullet = fmt.Sprintf("  %d. ", i+1)
		}
		if item.Command == "" || item.ID == diagnose.NextStep {
			page.Step(Plain, bullet+words.Capital(item.Text))
		} else {
			page.Step(Plain, bullet+words.Capital(item.Text)+":")
			page.Step(Strong, "      "+item.Command)
		}
	}
}

func advice(page *Page, f api.Finding) {
	page.List(Strong, "Evidence", f.Evidence)
	steps(page, Good, "Safe steps", slices.DeleteFunc(slices.Clone(f.Steps), func(step api.Step) bool { return step.Risk != "" }), false)
	steps(page, Careful, "Risky steps", slices.DeleteFunc(slices.Clone(f.Steps), func(step api.Step) bool { return step.Risk == "" }), false)
}

// adviceOnEach is for findings whose causes were given further up.
func adviceOnEach(page *Page, findings []api.Finding) {
	for _, f := range findings {
		if len(findings) > 1 {
			page.Gap()
			page.Line(Bad, "For "+string(f.Reason)+":")
		}
		advice(page, f)
	}
}

func unseen(page *Page, report api.Report) {
	page.List(Careful, "Could not see", page.capped(report.Unseen))
}

// nothingFound does not call what it could not see healthy.
func nothingFound(page *Page, report api.Report, sentence string) {
	if len(report.Unseen) > 0 {
		page.Line(Careful, sentence+" But not everything could be seen: see below.")
	} else {
		page.Line(Good, sentence)
	}
}

// some names a few of the items, or all of them on a wide page.
func (p *Page) some(items []string, few int) string {
	if p.wide {
		few = len(items)
	}
	return words.Some(items, few)
}

func (p *Page) capped(items []string) []string {
	if more := len(items) - maxRows; more > 0 && !p.wide {
		return append(slices.Clone(items[:maxRows]), fmt.Sprintf("And %d more, which --output wide lists.", more))
	}
	return items
}

func table(page *Page, header []string, rows []Row) {
	if len(rows) == 0 {
		return
	}
	shown := len(rows)
	if !page.wide {
		shown = min(shown, maxRows)
	}
	page.Table(header, rows[:shown])
	if more := len(rows) - shown; more > 0 {
		page.Line(Plain, fmt.Sprintf("And %d more, which --output wide lists.", more))
	}
}
