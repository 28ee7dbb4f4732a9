// Package apiserver has the reasons why the kubelet, or another process, cannot get its requests through to the apiserver.
package apiserver

import "github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"

// Reasons are ordered from root causes to symptoms.
var Reasons = []rule.Entry{
	apiServerDNSFailure,
	apiServerNoRoute,
	apiServerConnectTimeout,
	apiServerPathMTU,
	apiServerConnectionRefused,
	apiServerCertificateInvalid,
	apiServerConnectionLost,
	apiServerThrottling,
	apiServerSlow,
	kubeletUnauthorized,
	kubeletForbidden,
}

const (
	clearedByDial  = "A fresh connect is answered, and the kubelet has had time to renew its Lease."
	clearedByLease = "The kubelet renews its Lease. Where that cannot be seen, it logs no failure for 45 s."
)

var (
	dialNeeds    = []rule.Need{rule.NeedAPIPath, rule.NeedTracerOrLog}
	requestNeeds = []rule.Need{rule.NeedLog, rule.NeedAPIPath}
)

// The steps that several of the reasons have.
var (
	compareNodes = rule.Step{
		ID:   "compare-nodes",
		Text: "See whether other nodes have the same condition. If all do, look at the load balancer and the control plane; if only this one, at its route.",
	}
	rebootNode = rule.Step{
		ID: "reboot", Risk: rule.RiskDisruption,
		Text: "Rebooting or draining the node stops pods that are still serving, and they cannot start here again until this is mended.",
	}
	forceDeletePods = rule.Step{
		ID: "force-delete", Risk: rule.RiskDataLoss,
		Text: "Force-deleting its pods once it is NotReady can start a second copy of a pod that is still running and writing.",
	}
)
