// Package controller has the reasons why the control plane does not create or evict a pod. No node sees them, so only kubectl sleuth gives them.
package controller

import "github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"

// Reasons come after those of the nodes, since a stuck pod can be why a webhook fails, or why a budget is spent.
var Reasons = []rule.Entry{
	podCreationFailed,
	drainBlocked,
}
