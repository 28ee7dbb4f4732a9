package apiserver_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestAPIServerPathMTU(t *testing.T) {
	limit := func(when, out, in int) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.APIPath.SizeLimits = []facts.SizeLimit{{Address: addr(balancer), At: ruletest.At(when), Route: facts.Route{Interface: "eth0", MTU: 1500}, Out: out, In: in}}
		}
	}
	lifted := func(s *ruletest.Scene) { s.APIPath.SizeLimits[0].Lifted = ruletest.At(24) }
	stalls := func(measure func(*ruletest.Scene)) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) { dial(s, balancer, answers, 11); retransmit(s, "kubelet", 10, 13); measure(s) }
	}
	ruletest.Run(t, []ruletest.Example{
		{
			Name: "the kubelet's connection stalls", Now: 15, Build: stalls(limit(15, 1400, 0)), Want: ruletest.Lines("event APIServerPathMTU since 10"),
			Contains: []string{"connects work: to it, packets of 1400 bytes pass and those of 1401 are lost. The MTU of eth0 is 1500.", "tracepath -n 192.0.2.1"},
		},
		{Name: "the limit is from an earlier fault", Now: 15, Build: stalls(limit(5, 1400, 0))},
		{Name: "nothing has suffered", Now: 15, Build: func(s *ruletest.Scene) { dial(s, balancer, answers, 11); limit(15, 1400, 0)(s) }},
		{
			Name: "only the log shows that answers are lost", Now: 15, Want: ruletest.Lines("event APIServerPathMTU since 0"), Contains: []string{"work: from it, packets of 1280 bytes"},
			Build: func(s *ruletest.Scene) {
				dial(s, balancer, answers, -60)
				s.Logged(ruletest.HeartbeatFailed(facts.APITooSlow), 10, 10)
				renewed(s, 0)
				limit(15, 0, 1280)(s)
			},
		},
		{
			Name: "the heartbeat has stopped", Now: 25, Build: stopped(facts.APITooSlow, facts.DialStalled, limit(15, 1400, 1280)),
			Want: ruletest.Lines("condition APIServerPathMTU since 0"), Contains: []string{"1401 are lost; from it, packets of 1280"},
		},
		{Name: "it has been mended, and the kubelet has yet to recover", Now: 25, Build: stopped(facts.APITooSlow, answers, limit(15, 0, 1280), lifted)},
		{Name: "and never does", Now: 85, Want: ruletest.Lines("event APIServerSlow since 0"), Build: stopped(facts.APITooSlow, answers, limit(15, 0, 1280), lifted, func(s *ruletest.Scene) {
			s.Log.Series[0].Time = ruletest.At(84)
		})},
		{Name: "a server that stalls", Now: 25, Build: stopped(facts.APITooSlow, facts.DialStalled), Want: ruletest.Lines("condition APIServerSlow since 0")},
	})
}
