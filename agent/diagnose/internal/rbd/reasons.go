// Package rbd has the reasons about Ceph rbd.
//
// A device that may be an inline volume's gives no condition, unless the agent saw a claim on it or in its Ceph cluster.
// From Kubernetes 1.34 no kubelet has the in-tree plugin, so every device is a claim's.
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

var forceUnmap = rule.Step{ID: "force-unmap", For: rule.OnDisk, Risk: rule.RiskDataLoss, Text: "`rbd unmap -o force` or a reboot loses the writes that are in flight or cached."}
