package apiserver

import (
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var apiServerConnectionRefused = rule.Entry{
	Reason:         "APIServerConnectionRefused",
	Condition:      rule.APIServerProblem,
	Owner:          rule.OwnerControlPlane,
	EventAfter:     rule.OutageDelay,
	ConditionAfter: rule.OutageDelay,
	Stages:         rule.Starting, NodeWide: true, Independent: true, CutsOffKubelet: true,
	Hides: rule.Symptoms{At: rule.VolumeStages},
	Meaning: "Nothing listens at the kubelet's apiserver address, or a firewall resets its connects. " +
		"If connects are rejected only inside a pod's own network, there is an Event on that pod.",
	ClearedBy: clearedByDial,
	Steps: []rule.Step{
		{ID: "check-listener", Text: "On the machine that holds the address, read the log of the load balancer or apiserver, and check that it listens", Command: "ss -ltn"},
		compareNodes.FollowingNext(),
		rebootNode,
		forceDeletePods,
	},
	Needs: dialNeeds,
	Rule:  cutOff("APIServerConnectionRefused", podsConnects(isRejected)),
	Saved: savedOutage("the kubelet's connects to its apiserver are refused", facts.APIRefused),
}

func hopRefuses(p apiPath) outage {
	return p.connectsFail("APIServerConnectionRefused", "the kubelet cannot connect: "+p.hop+" refuses connections",
		"check that something listens at that address, and that no firewall rejects this node.", "")
}

// someConnectsAreRefused describes refusals that only the kubelet's log shows. The agent's own connects get through.
func someConnectsAreRefused(p apiPath) outage {
	return p.requestsFail("APIServerConnectionRefused", "the kubelet's connects to "+p.hop+" are refused", partialPathAdvice)
}
