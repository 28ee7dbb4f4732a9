package apiserver_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestTheEventComesOnceTheCauseIsCertain(t *testing.T) {
	stalls := func(until int, more func(*ruletest.Scene)) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) { retransmit(s, "kubelet", 10, until); more(s) }
	}
	drops := func(until int, cause facts.DropCause) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) { dropped(s, "kubelet", until, cause) }
	}
	lossy := func(s *ruletest.Scene) { sample(s, 12, 5) }
	told := ruletest.Lines("event APIServerConnectTimeout since 10")
	ruletest.Run(t, onWorkingPath([]ruletest.Example{
		{Name: "a rule drops for 3 s", Now: 13, Build: stalls(13, drops(13, facts.DropNetfilter)), Want: told, Contains: []string{"netfilter", `"kubelet" (pid 7) has retransmitted`}},
		{Name: "a firewall is reloaded", Now: 13, Build: stalls(13, drops(12, facts.DropNetfilter))},
		{Name: "a floating IP has no holder for a moment", Now: 13, Build: stalls(13, drops(13, facts.DropNoNeighbour))},
		{Name: "a queue is full for a moment", Now: 13, Build: stalls(13, drops(13, facts.DropFullQueue))},
		{Name: "the timeouts have ended", Now: 20, Build: stalls(13, drops(13, facts.DropNetfilter))},
		{Name: "another process", Now: 13, Build: func(s *ruletest.Scene) { retransmit(s, "curl", 10, 13); dropped(s, "curl", 13, facts.DropNetfilter) }},

		{Name: "a lossy path", Now: 16, Build: stalls(16, lossy), Want: told, Contains: []string{"5 of 12 fresh connects"}},
		{Name: "for 3 s", Now: 15, Build: stalls(13, lossy)},
		{Name: "a floating IP has moved", Now: 16, Build: stalls(16, func(s *ruletest.Scene) { sample(s, 11, 12); sample(s, 15, 0) })},
		{Name: "it is left over from an outage", Now: 16, Build: stalls(16, func(s *ruletest.Scene) { lossy(s); s.APIPath.Recovered = ruletest.At(11) })},
		{Name: "another connection has renewed the Lease", Now: 18, Build: stalls(16, func(s *ruletest.Scene) { lossy(s); renewed(s, 0, 17) })},
		{Name: "a heartbeat has failed too", Now: 22, Want: told, Build: stalls(22, func(s *ruletest.Scene) {
			lossy(s)
			s.Logged(ruletest.HeartbeatFailed(facts.APITooSlow), 20, 20)
			renewed(s, 0)
		})},
		// An Event without the condition would clear the one that the last agent raised.
		{Name: "the condition is raised", Now: 16, Build: stalls(16, func(s *ruletest.Scene) { lossy(s); s.Reported.Raised = []string{"APIServerProblem"} })},
		{Name: "a new agent has yet to read the Lease", Now: 16, Build: stalls(16, func(s *ruletest.Scene) {
			lossy(s)
			s.Logged(ruletest.HeartbeatFailed(facts.APITooSlow), -60, 15)
			s.Health[facts.NodeLeaseProbe] = facts.Health{}
		})},
	}))
}

func TestNoRouteIsToldBeforeItsCondition(t *testing.T) {
	noRoute := func(s *ruletest.Scene) { retransmit(s, "kubelet", 10, 13); dial(s, balancer, facts.DialNoRoute, 10) }
	ruletest.Run(t, []ruletest.Example{
		{Name: "a link flaps", Now: 15, Build: noRoute},
		{Name: "it lasts", Now: 16, Build: noRoute, Want: ruletest.Lines("event APIServerNoRoute since 10")},
	})
}

func TestACauseThatTheAgentSeesNeedsNoStoppedLease(t *testing.T) {
	failing := func(cause facts.Cause, last int, outcome facts.DialOutcome, more ...func(*ruletest.Scene)) func(*ruletest.Scene) {
		return stopped(cause, outcome, append(more, func(s *ruletest.Scene) { s.Log.Series[0].Time = ruletest.At(last) })...)
	}
	expired := func(s *ruletest.Scene) {
		s.Access.Certificate = facts.ClientCertificate{Path: "/pki/client.pem", NotAfter: ruletest.At(5)}
	}
	unresolved := func(s *ruletest.Scene) { s.APIPath.Unresolved = ruletest.At(11) }
	forgotten := func(s *ruletest.Scene) { retransmit(s, "kubelet", 0, 6) }
	requested := func(s *ruletest.Scene) { s.APIPath.Requested = ruletest.At(11) }
	ruletest.Run(t, []ruletest.Example{
		{Name: "its certificate has expired", Now: 16, Build: failing(facts.Unauthorized, 16, answers, expired), Want: ruletest.Lines("event KubeletUnauthorized since 10")},
		{Name: "and is renewed at once", Now: 16, Build: failing(facts.Unauthorized, 12, answers, expired)},
		{Name: "only the log says so", Now: 16, Build: failing(facts.Unauthorized, 16, answers)},
		{Name: "the server's certificate", Now: 16, Build: failing(facts.APIUntrusted, 16, facts.DialUntrusted), Want: ruletest.Lines("event APIServerCertificateInvalid since 10")},
		{Name: "the name", Now: 16, Build: failing(facts.APIUnresolved, 16, answers, unresolved), Want: ruletest.Lines("event APIServerDNSFailure since 10")},
		{Name: "a forgotten flow", Now: 12, Build: failing(facts.APITooSlow, 10, answers, forgotten, requested), Want: ruletest.Lines("event APIServerConnectionLost since 0")},
		{Name: "which may yet be a size limit", Now: 12, Build: failing(facts.APITooSlow, 10, answers, forgotten)},
		{Name: "a load balancer has no backend for a moment", Now: 16, Build: failing(facts.APIConnectionLost, 16, facts.DialDropped, requested)},
		{Name: "an apiserver that starts answers 429", Now: 16, Build: failing(facts.APIThrottled, 16, facts.DialThrottled)},
	})
}
