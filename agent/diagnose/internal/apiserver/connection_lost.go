package apiserver

import (
	"cmp"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var apiServerConnectionLost = rule.Entry{
	Reason:         "APIServerConnectionLost",
	Condition:      rule.APIServerProblem,
	Owner:          rule.OwnerNetwork,
	EventAfter:     sureDelay,
	ConditionAfter: rule.OutageDelay,
	Stages:         rule.Starting, NodeWide: true, Independent: true, CutsOffKubelet: true,
	Hides: rule.Symptoms{At: rule.VolumeStages},
	Meaning: "The kubelet's heartbeat has stopped because its connection is dead while new ones work, " +
		"or because its apiserver address closes each connection unanswered, as a load balancer with no backend does.",
	ClearedBy: clearedByLease,
	Steps: []rule.Step{
		{ID: "restart-kubelet", Text: "If new connections work, wait 45 s for the kubelet to notice, and then restart it. That leaves its pods running."},
		{ID: "restart-old-kubelet", Versions: rule.Versions{Last: 19 + rule.KubeletSkew}, Text: "Restart a kubelet older than 1.19.5 without waiting: it may never notice."},
		{ID: "check-load-balancer", Text: "Check the load balancer's backends and idle timeout, and any NAT on the way."},
		rebootNode,
		forceDeletePods,
	},
	Needs: requestNeeds,
	Rule:  cutOff("APIServerConnectionLost"),
	Saved: savedOutage("the kubelet loses its connections to its apiserver", facts.APIConnectionLost),
}

func deadConnectionAdvice(v *rule.View) (next, then, command string) {
	command = rule.Shell("systemctl", "restart", cmp.Or(v.Kubelet.Unit, "kubelet"))
	if minor := v.Node.ServerMinor; minor != 0 && minor < 20 {
		return "restart the kubelet (" + command + "), which leaves its pods running.", "Before 1.19.5 it can keep a dead connection for good.", command
	}
	return "if the kubelet does not reconnect within 45 s, restart it (" + command + ").",
		"That leaves its pods running. Then look for a load balancer or NAT that forgot the flow.", command
}

func hopCloses(p apiPath) outage {
	return p.requestsFail("APIServerConnectionLost", "the kubelet's connections break: "+p.hop+" takes connections and closes them unanswered", checkHop)
}

func connectionsBreak(p apiPath) outage {
	return p.requestsFail("APIServerConnectionLost", "the kubelet loses its connections to "+p.hop, checkHop)
}

func connectionIsDead(v *rule.View, p apiPath) outage {
	o := outage{"APIServerConnectionLost", rule.Finding{Summary: "new connections to " + p.hop + " work, but the kubelet's own is dead."}}
	o.Next, o.Then, o.Command = deadConnectionAdvice(v)
	return o
}
