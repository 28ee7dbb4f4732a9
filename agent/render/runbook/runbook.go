// Package runbook prints the catalogue of reasons.
package runbook

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/render"
)

// Format is a way to print entries.
type Format string

// The formats.
const (
	// Table has a line for each entry, and Text the whole of each.
	Table    Format = "table"
	Text     Format = "text"
	Markdown Format = "markdown"
	JSON     Format = "json"
)

// Write prints the entries.
func Write(w io.Writer, format Format, entries []diagnose.Entry) error {
	var p page
	switch format {
	case JSON:
		return writeJSON(w, entries)
	case Table:
		p.table(entries)
	case Text:
		p.text(entries)
	case Markdown:
		p.markdown(entries)
	default:
		return fmt.Errorf("unknown format %q: use table, text, markdown or json", format)
	}
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(columns, p.String()); err != nil {
		return err
	}
	return columns.Flush()
}

func after(delay time.Duration) string {
	switch {
	case delay == 0:
		return "at once"
	case delay%time.Minute == 0:
		return fmt.Sprintf("after %.0f min", delay.Minutes())
	default:
		return fmt.Sprintf("after %.0f s", delay.Seconds())
	}
}

type jsonEntry struct {
	Reason                diagnose.Reason    `json:"reason"`
	Condition             diagnose.Condition `json:"condition"`
	Off                   bool               `json:"off,omitempty"`
	Owner                 diagnose.Owner     `json:"owner"`
	EventAfterSeconds     float64            `json:"eventAfterSeconds"`
	ConditionAfterSeconds float64            `json:"conditionAfterSeconds"`
	AfterBootSeconds      float64            `json:"afterBootSeconds"`
	HiddenBy              []diagnose.Reason  `json:"hiddenBy"`
	Meaning               string             `json:"meaning"`
	ClearedBy             string             `json:"clearedBy"`
	SafeSteps             []string           `json:"safeSteps"`
	RiskySteps            []string           `json:"riskySteps"`
}

func writeJSON(w io.Writer, entries []diagnose.Entry) error {
	var page struct {
		Reasons []jsonEntry `json:"reasons"`
	}
	for _, e := range entries {
		page.Reasons = append(page.Reasons, jsonEntry{
			Reason: e.Reason, Condition: e.Condition, Off: e.Off, Owner: e.Owner,
			EventAfterSeconds: e.EventAfter.Seconds(), ConditionAfterSeconds: e.ConditionAfter.Seconds(), AfterBootSeconds: e.AfterBoot.Seconds(),
			HiddenBy: append([]diagnose.Reason{}, e.HiddenBy...),
			Meaning:  e.Meaning, ClearedBy: e.ClearedBy, SafeSteps: e.SafeSteps, RiskySteps: append([]string{}, e.RiskySteps...),
		})
	}
	return render.WriteJSON(w, page)
}
