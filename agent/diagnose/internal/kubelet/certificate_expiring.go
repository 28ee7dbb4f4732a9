package kubelet

import (
	"fmt"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const expiringReason = "KubeletCertificateExpiring"

var kubeletCertificateExpiring = rule.Entry{
	Reason:      expiringReason,
	Owner:       rule.OwnerNode,
	Independent: true,
	Meaning: "The kubelet's client certificate has used 93% of its lifetime. A kubelet that rotates it does so by 90%, so its request is not approved or signed, " +
		"or rotation is off. Nothing is harmed yet. Once the certificate expires, the reason is `KubeletUnauthorized`.",
	ClearedBy: "The kubelet has a newer certificate.",
	Steps: []rule.Step{
		{ID: "check-csr", Text: "See whether a renewal is Pending, or approved and not issued", Command: "kubectl get csr"},
		{ID: "check-rotation", Text: "If there is none, set `rotateCertificates: true` or renew it as your distribution does, and restart the kubelet."},
		{ID: "approve-all", Risk: rule.RiskSecurity, Text: "Approving requests without checking their requestor and subject can give a node's access to anyone."},
	},
	Needs: []rule.Need{rule.Need(facts.KubeletCertificateProbe)},
	Rule:  findCertificateExpiring,
}

// minOverdue gives a short certificate's renewal the time to be signed, and the probe the time to read it.
const minOverdue = time.Minute

func findCertificateExpiring(v *rule.View) []rule.Finding {
	c := v.Kubelet.Certificate
	overdue := c.RenewBy().Add(max(minOverdue, c.NotAfter.Sub(c.NotBefore)/100*3))
	expired := v.Now.After(c.NotAfter)
	// An expiry does not resolve the warning, but it is KubeletUnauthorized's to report.
	if c.Path == "" || v.Now.Before(overdue) || (expired && v.Reported.Since[expiringReason].IsZero()) {
		return nil
	}
	return []rule.Finding{{
		// A kubelet that was off while the renewal was due renews as it starts.
		Since: overdue, Tentative: expired || v.Now.Sub(v.Kubelet.Started) < rule.EventDelay,
		Summary: fmt.Sprintf("the kubelet's client certificate %s is overdue for renewal, which was due by %s. It expires at %s, and the node then goes NotReady.",
			c.Path, rule.Stamp(c.RenewBy()), rule.Stamp(c.NotAfter)),
		Brief:   rule.Brief{Cause: fmt.Sprintf("the kubelet's client certificate is overdue for renewal, and the node goes NotReady when it expires at %s.", rule.Stamp(c.NotAfter))},
		Next:    fmt.Sprintf("look for a request of %s that is not approved or issued (kubectl get csr).", c.User),
		Then:    "With none, rotation is off: renew it by hand.",
		Command: "kubectl get csr",
	}}
}
