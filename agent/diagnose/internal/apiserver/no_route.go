package apiserver

import (
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var apiServerNoRoute = rule.Entry{
	Reason:         "APIServerNoRoute",
	Condition:      rule.APIServerProblem,
	Owner:          rule.OwnerNetwork,
	EventAfter:     sureDelay,
	ConditionAfter: rule.OutageDelay,
	Stages:         rule.Starting, NodeWide: true, Independent: true, CutsOffKubelet: true,
	Hides:     rule.Symptoms{At: rule.VolumeStages},
	Meaning:   "This node has no route to the kubelet's apiserver address, or a router or firewall on the way says that there is none.",
	ClearedBy: clearedByDial,
	Steps: []rule.Step{
		{ID: "check-route", Text: "On the node, check that its links are up, and which route it takes", Command: "ip route get ADDRESS"},
		{ID: "check-firewall", Text: "Look for a firewall rule that rejects with ICMP, as firewalld's default does."},
		rebootNode,
		forceDeletePods,
	},
	Needs: dialNeeds,
	Rule:  cutOff("APIServerNoRoute"),
	Saved: savedOutage("the kubelet finds no route to its apiserver", facts.APINoRoute),
}

func noRouteToHop(p apiPath) outage {
	command := "ip route get " + p.address.String()
	return p.connectsFail("APIServerNoRoute", "the kubelet cannot connect: there is no route to "+p.hop,
		"check this node's interfaces and routes ("+command+"), and any firewall that rejects with ICMP.", command)
}

// someConnectsFindNoRoute describes errors that only the kubelet's log shows. The agent's own connects get through.
func someConnectsFindNoRoute(p apiPath) outage {
	return p.requestsFail("APIServerNoRoute", "the kubelet finds no route to "+p.hop, partialPathAdvice)
}
