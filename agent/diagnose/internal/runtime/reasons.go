// Package runtime has the reasons about the container runtime and the pods' sandboxes.
package runtime

import "github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"

// Reasons are ordered from root causes to symptoms.
var Reasons = []rule.Entry{
	containerRuntimeUnavailable,
	cgroupDriverMismatch,
	plegUnhealthy,
	podSandboxChurn,
	networkPluginNotReady,
}

var forceDelete = rule.Step{ID: "force-delete", Risk: rule.RiskDataLoss, Text: "Force-deleting the node's pods can start a second copy of a pod that is still running."}
