package diagnose

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
)

// WithStalePods adjusts the diagnosis for a list of pods that may be out of date: each finding that depends on the list becomes tentative.
func (d Diagnosis) WithStalePods() Diagnosis {
	d.Findings = slices.Clone(d.Findings)
	for i, finding := range d.Findings {
		if finding.Entry().RestsOnPods() {
			d.Findings[i].Tentative, d.Findings[i].Young = true, false
		}
	}
	return d
}

// ForReport leaves out the findings that only the commands show.
func (d Diagnosis) ForReport() Diagnosis {
	d.Findings = slices.DeleteFunc(slices.Clone(d.Findings), func(f Finding) bool { return f.NoEvent })
	return d
}

// WithoutAPI leaves out the findings whose rules need more than the node's own directories show of its pods.
func (d Diagnosis) WithoutAPI() Diagnosis {
	d.Findings = slices.DeleteFunc(slices.Clone(d.Findings), func(f rule.Finding) bool { return f.Entry().RestsOnAPI() })
	return d
}

// Urgent returns the part of the diagnosis that must be reported while probes still warm up.
func (d Diagnosis) Urgent() Diagnosis {
	d.Findings = slices.DeleteFunc(slices.Clone(d.Findings), func(f rule.Finding) bool { return !f.Entry().StopsAgent || !f.Final || f.Tentative })
	d.Unjudged = nil
	for _, entry := range d.Enabled() {
		if !slices.ContainsFunc(d.Findings, func(f rule.Finding) bool { return f.Reason == entry.Reason }) {
			d.Unjudged = append(d.Unjudged, Unjudged{Reason: entry.Reason})
		}
	}
	return d
}

// ForNewAgent adjusts the diagnosis for an agent that has run for only age. A reason with a tentative finding becomes
// Unjudged until its SureAfter has passed, and undecided is then true.
func (d Diagnosis) ForNewAgent(age time.Duration) (_ Diagnosis, undecided bool) {
	for _, f := range d.Findings {
		if f.Tentative && age < f.Entry().SureAfter {
			d.Unjudged, undecided = append(slices.Clip(d.Unjudged), Unjudged{Reason: f.Reason}), true
		}
	}
	return d, undecided
}
