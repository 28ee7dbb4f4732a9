// Package mount has the reasons why the kubelet cannot set up a volume.
package mount

import "github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"

// Reasons are ordered from root causes to symptoms.
var Reasons = []rule.Entry{
	csiDriverUnavailable,
	csiOperationStuck,
	volumeSourceMissing,
	volumeSourceSyncTimeout,
	volumeOwnershipSlow,
}

// Fallbacks are for a pod that waits for a volume, when no other subject explains why.
var Fallbacks = []rule.Entry{
	volumeMountFailed,
	volumeMountTimeout,
}

var restartDriver = rule.Step{ID: "restart-driver", Risk: rule.RiskDisruption, Text: "Restarting the driver's pod breaks every FUSE and rbd-nbd volume that it serves on this node."}
