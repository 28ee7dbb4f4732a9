// Package unmount has the reasons about the volumes that pods leave behind.
package unmount

import "github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"

// Reasons are ordered from root causes to symptoms.
var Reasons = []rule.Entry{
	volumeMetadataCorrupt,
	volumeUnmountStuck,
	orphanedPodVolume,
}
