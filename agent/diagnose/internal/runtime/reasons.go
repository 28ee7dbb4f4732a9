// Package runtime has the reasons about the container runtime and the pods' sandboxes.
//
// If one event ends the sandboxes of three workloads that were already crashing, an agent that starts just afterwards
// takes it for churn, unless another pod's status shows the event within 25 s. Probes that fail across the node are not
// reported, since in a pod's status such a kill looks like any other exit.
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
