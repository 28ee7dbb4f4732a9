package apiserver

import (
	"cmp"
	"net"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var apiServerDNSFailure = rule.Entry{
	Reason:         "APIServerDNSFailure",
	Condition:      rule.APIServerProblem,
	Owner:          rule.OwnerNetwork,
	EventAfter:     sureDelay,
	ConditionAfter: rule.OutageDelay,
	Stages:         rule.Starting, NodeWide: true, Independent: true, CutsOffKubelet: true,
	Hides:     rule.Symptoms{At: rule.VolumeStages},
	Meaning:   "The kubelet cannot resolve the apiserver's name, and its heartbeat has stopped. This is the node's DNS, not the cluster's.",
	ClearedBy: clearedByLease,
	Steps: []rule.Step{
		{ID: "resolve-name", Text: "On the node, check `/etc/resolv.conf` and `/etc/hosts`, and look the name up", Command: "getent hosts HOST"},
		{ID: "check-kubeconfig", Text: "Check the `server` in the kubelet's kubeconfig, and that the record still exists."},
		rebootNode,
		forceDeletePods,
	},
	Needs: []rule.Need{rule.NeedLog},
	Rule:  cutOff("APIServerDNSFailure"),
	Saved: savedOutage("the kubelet cannot resolve its apiserver's name", facts.APIUnresolved),
}

func unresolved(v *rule.View, _ heartbeat, _ facts.Series) (outage, bool) {
	what, behind := "the kubelet cannot resolve the name in its apiserver address "+v.APIPath.Server, directDialsSince(v, v.Now.Add(-time.Hour))
	host, _, _ := net.SplitHostPort(v.APIPath.Server)
	command := rule.Shell("getent", "hosts", cmp.Or(host, v.APIPath.Server))
	return outage{"APIServerDNSFailure", rule.Finding{
		Summary: what + behind.clause() + ".", Brief: rule.Brief{Cause: what + "."}, Command: command,
		Next: "on the node, run " + command + ", and check /etc/resolv.conf and /etc/hosts.", Then: "Check the server in the kubelet's kubeconfig too.",
	}}, !v.APIPath.Unresolved.IsZero()
}
