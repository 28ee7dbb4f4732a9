package diagnose

import (
	"cmp"
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Report is what saved Events in nodesleuth's name say of one cause on one node. It cannot be verified.
type Report struct {
	Reason Reason
	// Span covers the Events.
	facts.Span
	// IsOver says that a Resolved Event follows each.
	IsOver   bool
	Pods     []facts.PodRef
	Volumes  []string
	Evidence string
}

// Reported words a Report from the catalogue alone, so that whoever wrote the Events cannot write the advice.
// It reports false for a reason that the catalogue does not have.
func Reported(report Report) (Finding, bool) {
	entry, ok := Lookup(report.Reason)
	if !ok {
		return Finding{}, false
	}
	f := Finding{
		Summary: cmp.Or(entry.Saved.Summary, "the agent has found this cause, which `nodesleuth reasons "+string(entry.Reason)+"` explains") +
			". That rests on an Event in nodesleuth's name, which cannot be verified here.",
		Since: report.First, Volumes: report.Volumes, Evidence: report.Evidence, Log: &rule.LogLines{Span: report.Span, Over: report.IsOver},
	}
	if report.IsOver {
		f.Summary += " It is over: a Resolved Event follows."
	}
	for _, pod := range slices.Compact(slices.SortedFunc(slices.Values(report.Pods), facts.PodRef.Compare)) {
		f.Pods = append(f.Pods, AffectedPod{PodRef: pod})
	}
	f.Complete(&entry, rule.Versions{})
	return f, true
}
