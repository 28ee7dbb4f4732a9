//go:build linux

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

type latencies []latency

func (l latency) isOnTime() bool { return l.got == l.reason && l.ours <= l.due }

// median counts an Event that never came as the latest.
func (all latencies) median(of func(latency) time.Duration) time.Duration {
	var times []time.Duration
	for _, l := range all {
		times = append(times, cmp.Or(of(l), warningWait))
	}
	slices.Sort(times)
	return (times[(len(times)-1)/2] + times[len(times)/2]) / 2
}

func ours(l latency) time.Duration   { return l.ours }
func theirs(l latency) time.Duration { return l.theirs }

func (all latencies) missed() bool {
	return all.median(ours) > medianDue || slices.ContainsFunc(all, func(l latency) bool { return !l.isOnTime() })
}

func seconds(took time.Duration) string {
	if took == 0 {
		return "none"
	}
	return fmt.Sprintf("%.1f s", took.Seconds())
}

func (all latencies) table() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	line := func(cells ...string) { _, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) } // A Builder cannot fail.
	line("Incident", "Reason", "Our Event", "Kubernetes' Warning", "Goal", "Verdict")
	for _, l := range all {
		reason := l.reason
		if l.got != "" && l.got != l.reason {
			reason = l.got + ", not " + l.reason
		}
		line(l.name, reason, seconds(l.ours), seconds(l.theirs), seconds(l.due), string(judge(l.isOnTime())))
	}
	line("Median", "", seconds(all.median(ours)), seconds(all.median(theirs)), seconds(medianDue), string(judge(all.median(ours) <= medianDue)))
	_ = table.Flush()
	fmt.Fprintf(&text, "\nEach time counts from the harm. Nothing was awaited for longer than %.0f s.\n", warningWait.Seconds())
	return text.String()
}
