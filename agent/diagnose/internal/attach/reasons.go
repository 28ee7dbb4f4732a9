// Package attach has the reasons why a claim's volume does not reach the node.
package attach

import "github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"

// Reasons are in the order of the steps by which a volume reaches the node.
var Reasons = []rule.Entry{
	volumeClaimNotReady,
	volumeNodeAffinityConflict,
	volumeDetachStuck,
	volumeAttachedElsewhere,
	volumeAttachLimitReached,
	volumeNotAttached,
}

// The steps that several of the reasons have.
var (
	checkAttacherStep = rule.Step{
		ID:   "check-attacher",
		Text: "Check that the driver's external-attacher runs and holds its leader lease, and read its log. With one replica, an eviction stops every attach and detach.",
	}
	removeFinalizer = rule.Step{
		ID: "remove-finalizer", Risk: rule.RiskDataLoss,
		Text: "Removing a VolumeAttachment's finalizer detaches nothing. Kubernetes then believes the volume free, and can give it two writers.",
	}
	deleteClaim = rule.Step{ID: "delete-claim", Risk: rule.RiskDataLoss, Text: "Deleting the claim destroys the data, if the reclaim policy is Delete."}
)
