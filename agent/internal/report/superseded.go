package report

import (
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// noteSiblings remembers the other findings of its reason that its pods have at the same time, such as for a second volume.
func (e *episode) noteSiblings(findings []diagnose.Finding) {
	e.siblings = nil
	for _, other := range findings {
		if other.Reason == e.finding.Reason && sharePod(other, e.finding) {
			e.siblings = append(e.siblings, other.Subject)
		}
	}
}

// closeSuperseded takes away the Resolved of each pod whose trouble has passed to another
// finding. It reports whether that is why the episode ended, and then takes the Node's too.
func (e *episode) closeSuperseded(findings []diagnose.Finding) bool {
	for _, other := range findings {
		isSuccessor := other.Reason == e.finding.Reason && !slices.Contains(e.siblings, other.Subject)
		if !isSuccessor && !slices.Contains(e.finding.Entry().HiddenBy, other.Reason) {
			continue
		}
		for _, pod := range other.Pods {
			e.closed[target(pod.PodRef)] = true
		}
		e.closed[nodeTarget] = e.closed[nodeTarget] || sharePod(other, e.finding)
	}
	return e.closed[nodeTarget]
}
