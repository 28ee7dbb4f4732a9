package runtime_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func loseNetwork(s *ruletest.Scene, first, last int) {
	s.Logged(facts.Signal{Kind: facts.NetworkNotReady}, first, last)
	s.Runtime.Readiness.NotReady, s.Runtime.Readiness.NetworkNotReady = true, true
	s.Runtime.Readiness.Message = "cni plugin not initialized"
}

func TestNetworkPluginNotReady(t *testing.T) {
	ruletest.Run(t, []ruletest.Example{
		{Name: "no configuration", Now: 130, Build: func(s *ruletest.Scene) { loseNetwork(s, 0, 128); s.Pod("web"); s.Pod("proxy").HostNetwork = true },
			Want: ruletest.Lines("condition NetworkPluginNotReady since 0 web"), Contains: []string{"cni plugin not initialized"}},
		{Name: "the log alone", Now: 130, Build: func(s *ruletest.Scene) { loseNetwork(s, 0, 128); s.Runtime.Readiness = facts.Readiness{} }},
		{Name: "a rollout of the plugin", Now: 16, Build: func(s *ruletest.Scene) { loseNetwork(s, 0, 15) }},
		{Name: "recovered", Now: 150, Build: func(s *ruletest.Scene) { loseNetwork(s, 0, 128) }},
		{Name: "a new node", Now: 200, Build: func(s *ruletest.Scene) { loseNetwork(s, 0, 200); s.Node.Booted = ruletest.At(-30) }},
		{Name: "a new node that never gets one", Now: 280, Build: func(s *ruletest.Scene) { loseNetwork(s, 0, 280); s.Node.Booted = ruletest.At(-30) },
			Want: ruletest.Lines("condition NetworkPluginNotReady since 0")},
	})
}
