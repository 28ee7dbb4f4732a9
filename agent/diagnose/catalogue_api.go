package diagnose

import "time"

// The reasons about the kubelet's dealings with the apiserver.
const (
	APIServerConnectTimeout Reason = "APIServerConnectTimeout"
	NodeAuthorizerLag       Reason = "NodeAuthorizerLag"
)

var apiEntries = []Entry{
	{
		Reason:    APIServerConnectTimeout,
		Condition: APIServerProblem,
		Owner:     OwnerNetwork,
		Meaning: "Packets from this node to the kubelet's apiserver address get no answer. " +
			"Traffic to it was retransmitted, or the kubelet logged a timeout, and then three fresh connects to each of its addresses timed out.",
		ClearedBy: "A fresh connect is answered.",
		SafeSteps: []string{
			"See whether other nodes have the same condition. If all do, look at the load balancer or floating IP; if only this one, at its route.",
			"On the node, run `ip route get ADDRESS` and `nc -vz -w5 ADDRESS PORT`, and check each firewall on that route.",
		},
		RiskySteps: []string{
			"Rebooting or draining the node stops pods that are still serving, and they cannot start here again until the path is back.",
			"Force-deleting its pods once it is NotReady can start a second copy of a pod that is still running and writing.",
		},
		needs: []need{needAPIPath, needTracerOrLog},
		rule:  apiServerConnectTimeout,
	},
	{
		Reason:         NodeAuthorizerLag,
		Condition:      KubeletAuthProblem,
		Owner:          OwnerControlPlane,
		ConditionAfter: time.Minute,
		HiddenBy:       []Reason{APIServerConnectTimeout},
		Meaning: "An apiserver has not yet learned that a pod is on this node, so it refuses the kubelet that pod's Secrets, ConfigMaps, claims or token " +
			"with `no relationship found`. The refusals span at least 15 s, and the pod is waiting. Storage is not at fault.",
		ClearedBy: "The pod gets the object, starts or is deleted.",
		SafeSteps: []string{
			"Check each apiserver's CPU, memory and etcd latency, and look for one that has just restarted.",
			"Take a lagging apiserver out of the load balancer, and slow down any mass creation or deletion of pods.",
			"On Kubernetes 1.17, upgrade the control plane: 1.18 fixed a slow authorizer graph.",
		},
		RiskySteps: []string{
			"Restarting the kubelet only draws another apiserver, which may lag too. Longer timeouts and higher QPS do not help.",
			"Restarting an apiserver makes it rebuild its graph from nothing, and moves its load to the others.",
			"Granting system:nodes wider RBAC hides the symptom, and lets any node read every Secret.",
		},
		needs: logNeeds,
		rule:  nodeAuthorizerLag,
	},
}
