package report

import (
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// isEclipsed reports whether the episode is out of sight only because a later outage holds up its pods too.
// That outage is not its cause, and to end it would clear its condition while those pods still wait.
func (e *episode) isEclipsed(findings []diagnose.Finding) bool {
	return e.raised && slices.ContainsFunc(findings, func(outage diagnose.Finding) bool {
		return outage.Entry().CutsOffKubelet && outage.Since.After(e.since) && takesOver(outage, e.finding)
	})
}
