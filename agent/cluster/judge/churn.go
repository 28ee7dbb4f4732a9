package judge

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// withChurn adds to a node's findings the churn that its pods' statuses show, if they were read, and its agent has not told of it.
func withChurn(findings []api.Finding, node string, statuses *diagnose.Statuses, now time.Time) []api.Finding {
	if statuses == nil {
		return findings
	}
	churn, ok := statuses.Churn(now)
	if !ok {
		return findings
	}
	f := api.NewFinding(churn, node)
	if i := slices.IndexFunc(findings, func(told api.Finding) bool {
		return told.Reason == diagnose.PodSandboxChurn || told.Reason == diagnose.CgroupDriverMismatch
	}); i >= 0 {
		findings[i].Pods = f.Pods // A condition's message names only a few.
		return findings
	}
	f.Evidence = append(f.Evidence, "This is from the pods' statuses. No agent on the node has reported it.")
	return append(findings, f)
}
