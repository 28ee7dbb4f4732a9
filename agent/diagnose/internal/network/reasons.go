// Package network has the reasons about the CNI plugins that give pods their networks.
//
// A tenant can make a plugin fail for its own pods, and can have its own text echoed in the error. So a failure is the node's only if
// it happens to a pod that asks nothing special of the network, and the call has worked for no other pod meanwhile. An error of an
// unknown kind must also happen to two workloads. A setting on a namespace, such as a Calico pool, is not seen.
package network

import "github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"

// Reasons are ordered from root causes to symptoms.
var Reasons = []rule.Entry{
	podIPsExhausted,
	cniAddFailed,
	cniDeleteFailed,
}
