package apiserver

import (
	"fmt"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var kubeletForbidden = rule.Entry{
	Reason:         "KubeletForbidden",
	Condition:      rule.KubeletAuthProblem,
	Owner:          rule.OwnerNode,
	EventAfter:     sureDelay,
	ConditionAfter: rule.ConditionDelay,
	Stages:         rule.Starting, NodeWide: true, Independent: true, CutsOffKubelet: true,
	Hides: rule.Symptoms{At: rule.VolumeStages},
	Meaning: "The apiserver accepts the kubelet's credentials but forbids its requests, so that its heartbeat stops or a pod waits. " +
		"Most often they are those of another node's name; if its certificate shows that, the condition comes with the Event.",
	ClearedBy: clearedByLease + " For a pod, it gets what it waited for.",
	Steps: []rule.Step{
		{ID: "check-node-name", Text: "Compare the user in the error with `system:node:NAME`. Check the hostname, `--hostname-override` and the cloud's mapping of roles."},
		{
			ID:   "check-authorization-mode",
			Text: "Check that the credentials are in the group `system:nodes`, and that the apiservers run with `--authorization-mode=Node,RBAC`.",
		},
		{ID: "widen-rbac", Risk: rule.RiskSecurity, Text: "Granting that user wider RBAC hides the symptom, and lets the node read every Secret."},
		{ID: "delete-node", Risk: rule.RiskDisruption, Text: "Deleting the Node so that it registers again deletes its pods."},
	},
	Needs: []rule.Need{rule.NeedLog},
	Rule: cutOff("KubeletForbidden", someRefused(facts.Forbidden, "the apiserver forbids some of the kubelet's requests",
		"check the apiservers' authorization modes, and that the kubelet is no newer than they are.")),
	Saved: savedOutage("the apiserver forbids the kubelet's requests", facts.Forbidden),
}

func forbidden(v *rule.View, _ heartbeat, series facts.Series) (outage, bool) {
	o := outage{reason: "KubeletForbidden"}
	certificate, want := v.Access.Certificate, facts.NodeUser(v.Node.Name)
	if series.User == want {
		o.Owner = rule.OwnerControlPlane
		o.Summary = "the apiserver knows the kubelet, but forbids its heartbeat."
		o.Next = "check that the credentials are in the group system:nodes, that the apiservers' authorization modes include Node, and that the kubelet's node name has not changed."
		return o, false
	}
	o.Summary = fmt.Sprintf("the apiserver forbids the kubelet's requests, because its credentials are those of %q and this node needs %q.", series.User, want)
	o.Next = "issue credentials for this node's name, or correct its hostname or --hostname-override."
	o.Then = "A cloud's mapping of roles can be wrong too. Then restart the kubelet."
	return o, certificate.Path != "" && certificate.User != want
}
