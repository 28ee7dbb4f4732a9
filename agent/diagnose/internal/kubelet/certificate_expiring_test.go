package kubelet_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestKubeletCertificateExpiring(t *testing.T) {
	lasts := func(seconds int) build {
		return func(s *ruletest.Scene) {
			s.Kubelet.Certificate = facts.ClientCertificate{Path: "/pki/client.pem", User: "system:node:n1", NotBefore: ruletest.At(0), NotAfter: ruletest.At(seconds)}
		}
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "a late rotation", Build: lasts(100000), Now: 91000},
		{
			Name: "well past it", Build: lasts(100000), Now: 99000, Want: ruletest.Lines("event KubeletCertificateExpiring since 93000"),
			Contains: []string{"/pki/client.pem", "expires at 2030-01-03T06:46:40Z", "system:node:n1"},
		},
		{Name: "a short one that is being signed", Build: lasts(900), Now: 860},
		{Name: "a kubelet that has just started", Build: with(lasts(100000), restarted(98990)), Now: 99000},
		{Name: "expired", Build: lasts(100000), Now: 100001},
	})
}
