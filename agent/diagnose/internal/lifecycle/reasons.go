// Package lifecycle has the reasons about the start and the stop of a pod's containers, and the one for a wait that nothing explains.
package lifecycle

import "github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"

// Reasons are ordered from root causes to symptoms.
var Reasons = []rule.Entry{
	containerStopStuck,
	runtimeCallStuck,
	runtimeStateStale,
	sandboxStartFailed,
}

// Fallbacks come last of all.
var Fallbacks = []rule.Entry{
	podStuck,
}
