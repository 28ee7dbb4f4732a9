package apiserver

import (
	"fmt"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var apiServerCertificateInvalid = rule.Entry{
	Reason:         "APIServerCertificateInvalid",
	Condition:      rule.APIServerProblem,
	Owner:          rule.OwnerControlPlane,
	EventAfter:     sureDelay,
	ConditionAfter: rule.OutageDelay,
	Stages:         rule.Starting, NodeWide: true, Independent: true, CutsOffKubelet: true,
	Hides: rule.Symptoms{At: rule.VolumeStages},
	Meaning: "The kubelet rejects the certificate at its apiserver address: it has expired, comes from another CA or lacks the name, or this node's clock is wrong. " +
		"The message says which, where the agent can tell. " +
		"If the agent's own TLS fails too, the cause is in its log at once, and in Events afterwards.",
	ClearedBy: clearedByLease,
	Steps: []rule.Step{
		{
			ID:      "read-certificate",
			Text:    "On the node, check the clock with `timedatectl`, and read the server's certificate",
			Command: "openssl s_client -connect SERVER </dev/null | openssl x509 -noout -text",
		},
		{ID: "compare-certificate", Text: "Compare its issuer, names and dates with the CA and the `server` in the kubelet's kubeconfig."},
		{
			ID: "skip-verification", Risk: rule.RiskSecurity,
			Text: "Setting `insecure-skip-tls-verify` lets anyone on the path act as the apiserver, and so run anything on this node.",
		},
		rebootNode,
	},
	Needs: []rule.Need{rule.NeedLog},
	Rule:  cutOff("APIServerCertificateInvalid"),
	Saved: savedOutage("the kubelet rejects its apiserver's certificate", facts.APIUntrusted),
}

func untrusted(v *rule.View, h heartbeat, _ facts.Series) (outage, bool) {
	dial := h.kubeletsDial(v)
	certificate := dial.Certificate
	o := outage{reason: "APIServerCertificateInvalid"}
	o.Summary = "the kubelet rejects the certificate of " + kubeletsHop(v)
	serversTime := dial.At.Add(-certificate.ClockAhead)
	switch {
	case !certificate.OutOfDate:
		o.Summary += "."
		o.Command = rule.Shell("openssl", "s_client", "-connect", v.APIPath.Server) + " </dev/null"
		o.Next = "compare its issuer, names and dates (" + o.Command + ") with the kubelet's kubeconfig."
		o.Then = "Check the CA and the server there, and this node's clock."
	case certificate.ClockKnown && serversTime.After(certificate.NotBefore) && serversTime.Before(certificate.NotAfter):
		direction := "ahead of"
		if certificate.ClockAhead < 0 {
			direction = "behind"
		}
		o.Owner = rule.OwnerNode
		o.Summary += fmt.Sprintf(", because this node's clock is %s %s that server's.", rule.NameDuration(certificate.ClockAhead.Abs()), direction)
		o.Next, o.Then, o.Command = "set this node's clock, and check its time service (timedatectl).", "The certificate is sound.", "timedatectl"
	case dial.At.After(certificate.NotAfter):
		o.Summary += fmt.Sprintf(", which expired at %s.", rule.Stamp(certificate.NotAfter))
		o.Next = "renew that certificate (with kubeadm: kubeadm certs renew apiserver), and restart what serves it."
	default:
		o.Summary += fmt.Sprintf(", which is not valid until %s.", rule.Stamp(certificate.NotBefore))
		o.Next = "check the clock of this node, and that of the machine that issued the certificate."
	}
	return o, dial.Outcome == facts.DialUntrusted
}
