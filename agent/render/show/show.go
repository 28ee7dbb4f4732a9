// Package show prints the reports of kubectl sleuth for people: the cause first, and what could not be seen last.
package show

import (
	"fmt"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster/judge"
	"github.com/nodesleuth/nodesleuth/agent/render"
)

// maxRows is how long a list may be. JSON has it all.
const maxRows = 50

// steps gives each command a line of its own, to be copied whole.
func steps(page *render.Page, tone render.Tone, heading string, items []string, numbered bool) {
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
		text, command := judge.SplitStep(item)
		page.Step(render.Plain, bullet+capital(text))
		if command != "" {
			page.Step(render.Strong, "      "+command)
		}
	}
}

func capital(text string) string {
	first, size := utf8.DecodeRuneInString(text)
	if size == 0 {
		return text
	}
	return string(unicode.ToUpper(first)) + text[size:]
}

func advice(page *render.Page, f api.Finding) {
	page.List(render.Strong, "Evidence", f.Evidence)
	steps(page, render.Good, "Safe steps", f.SafeSteps, false)
	steps(page, render.Careful, "Risky steps", f.RiskySteps, false)
}

// adviceOnEach is for findings whose causes were given further up.
func adviceOnEach(page *render.Page, findings []api.Finding) {
	for _, f := range findings {
		if len(findings) > 1 {
			page.Gap()
			page.Line(render.Bad, "For "+string(f.Reason)+":")
		}
		advice(page, f)
	}
}

func unseen(page *render.Page, report judge.Report) {
	page.List(render.Careful, "Could not see", capped(report.Unseen))
}

// nothingFound does not call what it could not see healthy.
func nothingFound(page *render.Page, report judge.Report, sentence string) {
	if len(report.Unseen) > 0 {
		page.Line(render.Careful, sentence+" But not everything could be seen: see below.")
	} else {
		page.Line(render.Good, sentence)
	}
}

func capped(items []string) []string {
	if more := len(items) - maxRows; more > 0 {
		return append(slices.Clone(items[:maxRows]), fmt.Sprintf("And %d more, which --output json lists.", more))
	}
	return items
}

func table(page *render.Page, header []string, rows []render.Row) {
	if len(rows) == 0 {
		return
	}
	page.Table(header, rows[:min(len(rows), maxRows)])
	if more := len(rows) - maxRows; more > 0 {
		page.Line(render.Plain, fmt.Sprintf("And %d more, which --output json lists.", more))
	}
}
