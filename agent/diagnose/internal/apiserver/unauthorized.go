package apiserver

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var kubeletUnauthorized = rule.Entry{
	Reason:         "KubeletUnauthorized",
	Condition:      rule.KubeletAuthProblem,
	Owner:          rule.OwnerNode,
	EventAfter:     sureDelay,
	ConditionAfter: rule.OutageDelay,
	Stages:         rule.Starting, NodeWide: true, Independent: true, CutsOffKubelet: true,
	Hides:     rule.Symptoms{At: rule.VolumeStages},
	Meaning:   "The kubelet's credentials have expired, are not trusted or do not arrive, and its heartbeat has stopped.",
	ClearedBy: clearedByLease,
	Steps: []rule.Step{
		{ID: "check-csr", Text: "See whether a renewal waits for approval", Command: "kubectl get csr"},
		{ID: "renew-credentials", Text: "Give the kubelet new credentials or a bootstrap token, and restart it. That leaves its pods running."},
		{
			ID: "read-client-certificate", AfterNext: true,
			Text:    "On the node, see its certificate's user and dates",
			Command: "openssl x509 -noout -subject -dates -in /var/lib/kubelet/pki/kubelet-client-current.pem",
		},
		{ID: "copy-admin-kubeconfig", Risk: rule.RiskSecurity, Text: "Copying an administrator's kubeconfig to the node gives the whole cluster to whoever takes the node."},
		rebootNode,
	},
	Needs: []rule.Need{rule.NeedLog},
	Rule:  cutOff("KubeletUnauthorized"),
	Saved: savedUnauthorized(),
}

func savedUnauthorized() rule.Saved {
	saved := savedOutage("the kubelet has no credentials that the apiserver accepts", facts.Unauthorized)
	// A new kubelet has no certificate until it reaches the apiserver.
	saved.Confirm = func(_ facts.SavedLog, own, all []*rule.LoggedError) {
		var unreachable rule.Timeline
		for _, e := range all {
			if e.Confirmed && slices.Contains([]facts.Cause{facts.APIRefused, facts.APINoRoute, facts.APIUnresolved, facts.APIUnanswered, facts.APIUntrusted, facts.APIConnectionLost, facts.APITooSlow}, e.Signal.Cause) {
				unreachable.Add(e)
			}
		}
		for _, e := range own {
			lacksOne := strings.Contains(e.Signal.Error, "No valid client certificate is found") || strings.Contains(e.Signal.Error, "since a valid client cert was found")
			if lacksOne && strings.Contains(e.Signal.Error, "not responsive") && unreachable.IsNear(e) {
				e.Confirmed = false
			}
		}
	}
	return saved
}

func unauthorized(v *rule.View, _ heartbeat, series facts.Series) (outage, bool) {
	o := outage{reason: "KubeletUnauthorized"}
	certificate := v.Access.Certificate
	expired := certificate.Path != "" && v.Now.After(certificate.NotAfter)
	switch {
	case expired:
		o.Summary = fmt.Sprintf("the apiserver rejects the kubelet, because its client certificate %s expired at %s.", certificate.Path, rule.Stamp(certificate.NotAfter))
		o.Next, o.Then, o.Command = "give the kubelet a new certificate or bootstrap token, and restart it.", "Then see why it was not renewed (kubectl get csr).", "kubectl get csr"
	case series.User == facts.Anonymous:
		o.Summary = "the apiserver takes the kubelet for system:anonymous: its requests arrive without credentials."
		o.Next = "check that the kubelet's kubeconfig has credentials, and that no proxy in front of the apiservers ends TLS."
	default:
		o.Summary = "the kubelet has no credentials that the apiserver accepts."
		o.Next = "check the certificate, token or credential plugin in the kubelet's kubeconfig against what the apiservers trust, and this node's clock."
	}
	return o, expired
}
