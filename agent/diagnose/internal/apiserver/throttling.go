package apiserver

import (
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var apiServerThrottling = rule.Entry{
	Reason:         "APIServerThrottling",
	Condition:      rule.APIServerProblem,
	Owner:          rule.OwnerControlPlane,
	EventAfter:     rule.OutageDelay,
	ConditionAfter: rule.ConditionDelay,
	Stages:         rule.Starting, NodeWide: true, Independent: true, CutsOffKubelet: true,
	Hides: rule.Symptoms{At: rule.VolumeStages},
	Meaning: "The kubelet's requests are answered with 429, so that its heartbeat stops or a pod waits. " +
		"The condition comes with the Event if the agent's own request to that address is throttled too. " +
		"The kubelet's own client-side rate limit is not reported.",
	ClearedBy: clearedByLease + " For a pod, it gets what it waited for.",
	Steps: []rule.Step{
		{ID: "find-flooding-client", Text: "Find the client that floods the apiservers: see the metric `apiserver_flowcontrol_rejected_requests_total`, and the audit log."},
		{ID: "check-proxy-limit", Text: "Check any rate limit on a proxy in front of them."},
		{ID: "raise-qps", Risk: rule.RiskDisruption, Text: "Raising the kubelets' QPS, or restarting them, adds to the load."},
		forceDeletePods,
	},
	Needs: requestNeeds,
	Rule:  cutOff("APIServerThrottling", someRefused(facts.APIThrottled, "some of the kubelet's requests are answered with 429 Too Many Requests", throttlingAdvice)),
	Saved: savedOutage("the kubelet's requests are answered with 429 Too Many Requests", facts.APIThrottled),
}

const throttlingAdvice = "find the client that floods the apiservers (the metric apiserver_flowcontrol_rejected_requests_total), or a proxy's rate limit."

func hopThrottles(p apiPath) outage {
	return p.requestsFail("APIServerThrottling", "the kubelet's requests are throttled: "+p.hop+" answers 429 Too Many Requests", throttlingAdvice)
}
