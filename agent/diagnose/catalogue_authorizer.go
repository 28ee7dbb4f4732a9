package diagnose

import "time"

// NodeAuthorizerLag is an apiserver that has not learned of this node's pods.
const NodeAuthorizerLag Reason = "NodeAuthorizerLag"

var authorizerEntries = []Entry{
	{
		Reason:         NodeAuthorizerLag,
		Condition:      KubeletAuthProblem,
		Owner:          OwnerControlPlane,
		ConditionAfter: time.Minute,
		HiddenBy:       cutOffReasons,
		Meaning: "An apiserver has not yet learned that a pod is on this node, so it refuses the kubelet that pod's Secrets, ConfigMaps, claims or token " +
			"with `no relationship found`. The refusals span at least 15 s, and the pod is waiting. Storage is not at fault. " +
			"The message names the apiservers that lag, if the agent can reach them directly and may create SubjectAccessReviews.",
		ClearedBy: "The pod gets the object, starts or is deleted.",
		SafeSteps: []string{
			"Check each apiserver's CPU, memory and etcd latency, and look for one that has just restarted.",
			"Take a lagging apiserver out of the load balancer, and slow down any mass creation or deletion of pods.",
			stepUpgradeAuthorizer,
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
