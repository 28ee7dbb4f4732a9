// Package health has the reasons about volumes that are mounted.
package health

import "github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"

// Reasons are ordered from root causes to symptoms.
var Reasons = []rule.Entry{
	filesystemCorrupt,
	filesystemReadOnly,
	cephFSClientEvicted,
	mountStale,
	mountHung,
	volumeIOError,
	mountMissing,
}
