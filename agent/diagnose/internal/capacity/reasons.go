// Package capacity has the reasons about the size of a volume. They give only Events, since the node is not at fault.
package capacity

import "github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"

// Reasons are ordered from root causes to symptoms.
var Reasons = []rule.Entry{
	volumeResizeStuck,
	volumeFull,
}
