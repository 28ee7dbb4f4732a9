// Package rbd has the reasons about Ceph rbd.
package rbd

import "github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"

// Reasons are ordered from root causes to symptoms.
var Reasons = []rule.Entry{
	rbdClientBlocklisted,
	cephUnreachable,
	rbdIOStalled,
	rbdMappedTwice,
	rbdImageInUse,
	rbdMapFailed,
	rbdDeviceLeaked,
}

var forceUnmap = rule.Step{ID: "force-unmap", Risk: rule.RiskDataLoss, Text: "`rbd unmap -o force` or a reboot loses the writes that are in flight or cached."}
