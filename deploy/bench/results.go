//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// The goals.
const (
	memoryShare = 0.75
	lineShare   = 0.3
	idleShare   = 1.5
	eventDue    = 30 * time.Second
	// conditionDue is the 60 s that an authorizer's lag must last, and time for the kubelet's first try and for one pass.
	conditionDue = 70 * time.Second
)

type results struct {
	ours footprint
	// peer is nil if there was none.
	peer  *footprint
	flood flood
}

type footprint struct {
	idle
	perLine time.Duration
}

type verdict string

const (
	met       verdict = "met"
	miss      verdict = "MISSED"
	notJudged verdict = "not judged"
)

func judge(holds bool) verdict {
	if holds {
		return met
	}
	return miss
}

type row struct {
	what, ours, peer, goal string
	verdict                verdict
}

func megabytes(bytes float64) string    { return fmt.Sprintf("%.1f MB", bytes/1e6) }
func microseconds(nanos float64) string { return fmt.Sprintf("%.1f µs", nanos/1e3) }
func millicores(amount float64) string  { return fmt.Sprintf("%.2f millicores", amount) }

// against returns the row for a goal that is a share of the peer's figure.
func (r results) against(what string, share float64, figure func(footprint) float64, format func(float64) string) row {
	ours := figure(r.ours)
	result := row{what, format(ours), "-", fmt.Sprintf("at most %g of the peer's", share), notJudged}
	if r.peer != nil {
		peer := figure(*r.peer)
		result.ours += fmt.Sprintf(" (%.2f)", ours/peer)
		result.peer, result.verdict = format(peer), judge(ours <= share*peer)
	}
	return result
}

// onTime treats 0 as a report that never came.
func onTime(what string, took, due time.Duration) row {
	result := row{what, "never", "-", fmt.Sprintf("within %.0f s", due.Seconds()), judge(took > 0 && took <= due)}
	if took > 0 {
		result.ours = fmt.Sprintf("%.0f s", took.Seconds())
	}
	return result
}

func (r results) rows() []row {
	peak := row{"Flood: peak memory (cgroup)", megabytes(float64(r.flood.peak)), "-",
		"under " + megabytes(float64(r.flood.limit)), judge(!r.flood.died && r.flood.peak < r.flood.limit)}
	if r.flood.died {
		peak.ours = "a process died"
	}
	return []row{
		r.against("Idle memory (PSS)", memoryShare, func(f footprint) float64 { return f.pss }, megabytes),
		r.against("CPU for an ordinary line", lineShare, func(f footprint) float64 { return float64(f.perLine) }, microseconds),
		r.against(fmt.Sprintf("Idle CPU, with %d pods", podCount), idleShare, func(f footprint) float64 { return f.millicores }, millicores),
		peak,
		onTime("Flood: the incident's Event", r.flood.event, eventDue),
		onTime("Flood: its condition", r.flood.condition, conditionDue),
	}
}

func (r results) missed() bool {
	return slices.ContainsFunc(r.rows(), func(r row) bool { return r.verdict == miss })
}

func (r results) table() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	for _, r := range append([]row{{"", "nodesleuth", "Peer", "Goal", "Verdict"}}, r.rows()...) {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", r.what, r.ours, r.peer, r.goal, r.verdict) // A Builder cannot fail.
	}
	_ = table.Flush()
	if !r.flood.died {
		fmt.Fprintf(&text, "\nThe flood's %d lines took %.0f s to write, and %s of the agent's CPU each. Its reader was at most %.1f s behind.\n",
			floodLines, r.flood.lasted.Seconds(), microseconds(float64(r.flood.perLine)), r.flood.lag.Seconds())
	}
	if r.peer == nil {
		text.WriteString("There was no peer, so three goals are not judged. Give PEER=/path/to/node-problem-detector.\n")
	}
	return text.String()
}
