package apiserver

import (
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var apiServerSlow = rule.Entry{
	Reason:         "APIServerSlow",
	Condition:      rule.APIServerProblem,
	Owner:          rule.OwnerControlPlane,
	EventAfter:     rule.OutageDelay,
	ConditionAfter: rule.ConditionDelay,
	Stages:         rule.Starting, NodeWide: true, Independent: true, CutsOffKubelet: true,
	Hides: rule.Symptoms{At: rule.VolumeStages},
	Meaning: "The kubelet connects, but its heartbeats time out or meet server errors. " +
		"The condition comes with the Event if the agent's own request to that address fares no better. If they get through, but late, there is only an Event. " +
		"Without eBPF, a dead connection gives this reason until the kubelet logs its loss. A failing etcd is named only if the apiservers answer anonymous requests.",
	ClearedBy: clearedByLease,
	Steps: []rule.Step{
		{ID: "check-load-balancer", Text: "If the apiservers answer directly, check the load balancer or proxy. If connects work and TLS stalls, check the path's MTU."},
		{ID: "check-control-plane", Text: "Otherwise check the apiservers' CPU and memory, etcd's latency, and admission webhooks on leases and nodes."},
		{ID: "restart-kubelets", Risk: rule.RiskDisruption, Text: "Restarting kubelets makes each list everything again, and adds to the load."},
		forceDeletePods,
	},
	Needs: requestNeeds,
	Rule:  cutOff("APIServerSlow"),
	Saved: savedOutage("the kubelet's requests to its apiserver time out, or meet server errors", facts.APITooSlow, facts.APIFailing),
}

func hopStalls(p apiPath) outage {
	return p.requestsFail("APIServerSlow", "the kubelet's requests time out: "+p.hop+" takes connections but does not answer", checkHop)
}

func hopLacksEtcd(p apiPath) outage {
	return p.requestsFail("APIServerSlow", "the kubelet's requests fail: "+p.hop+" answers that the apiserver's check of etcd fails", etcdAdvice)
}

func hopFails(p apiPath) outage {
	return p.requestsFail("APIServerSlow", "the kubelet's requests fail: "+p.hop+" answers with server errors", checkHop)
}

// requestsTimeOut is for an outage of which the agent's own request shows nothing.
func requestsTimeOut(p apiPath) outage {
	return p.requestsFail("APIServerSlow", "the kubelet's requests to "+p.hop+" time out or fail", "check the apiservers' load, etcd's latency and any admission webhook.")
}
