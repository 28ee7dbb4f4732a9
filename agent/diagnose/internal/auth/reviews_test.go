package auth_test

import (
	"net/netip"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/auth"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestTheLaggingAPIServerIsNamed(t *testing.T) {
	const knows, lags, unknown = facts.Linked, facts.Unlinked, facts.NoVerdict
	told := func(name string, verdicts []facts.Verdict, says ...string) ruletest.Example {
		return ruletest.Example{Name: name, Now: 15, Want: ruletest.Lines("event NodeAuthorizerLag since 0 a"), Contains: says, Build: func(s *ruletest.Scene) {
			s.Pod("a")
			s.Logged(ruletest.ClaimDenied, 0, 15)
			for i, verdict := range verdicts {
				endpoint := netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(1 + i)}), 443)
				s.Reviews.Answers = append(s.Reviews.Answers, facts.Review{Endpoint: endpoint, Verdict: verdict})
			}
		}}
	}
	const unnamed = "because an apiserver does not yet know that it is on this node: its Node authorizer is behind"
	ruletest.Run(t, []ruletest.Example{
		told("one of five", []facts.Verdict{knows, knows, lags, knows, knows},
			"because apiserver 10.0.0.3:443 does not yet know that it is on this node (4 other apiservers do): its", "Take it out of the load balancer"),
		told("two, and one not reached", []facts.Verdict{lags, lags, knows, unknown},
			"apiservers 10.0.0.1:443 and 10.0.0.2:443 do not yet know", "(1 other apiserver does and 1 more could not be checked): their"),
		told("all", []facts.Verdict{lags, lags, lags}, "because none of the 3 apiservers knows yet that it is on this node: their", "Slow down"),
		told("all that were reached", []facts.Verdict{lags, lags, unknown}, "do not yet know that it is on this node (1 more could not be checked)", "check the apiservers' load"),
		told("the only one", []facts.Verdict{lags}, "apiserver 10.0.0.1:443 does not yet know that it is on this node: its", "check the apiservers' load"),
		told("all have caught up", []facts.Verdict{knows, knows}, "an apiserver does not yet know", "each endpoint knows by now"),
		told("one not reached is not blamed", []facts.Verdict{knows, unknown}, unnamed),
		told("no endpoints", nil, unnamed),
		{Name: "the first answers are awaited", Now: 15, Build: func(s *ruletest.Scene) {
			s.Pod("a")
			s.Logged(ruletest.ClaimDenied, 0, 15)
			s.Reviews.Pending = true
		}},
	})
}

func TestAReviewStandsForTheKubeletsNextRefusal(t *testing.T) {
	reviewed := func(lastRefusal int, verdict facts.Verdict, object facts.Object, asked int) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.Pod("a")
			s.Logged(ruletest.ClaimDenied, 0, lastRefusal)
			s.Reviews.Answers = []facts.Review{{Endpoint: netip.MustParseAddrPort("10.0.0.1:443"), Verdict: verdict, Object: object, Asked: ruletest.At(asked)}}
		}
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "still refused after 7 s", Now: 8, Build: reviewed(4, facts.Unlinked, ruletest.Claim, 7), Want: ruletest.Lines("event NodeAuthorizerLag since 0 a")},
		{Name: "asked too soon", Now: 19, Build: reviewed(12, facts.Unlinked, ruletest.Claim, 6)},
		{Name: "allowed by now", Now: 16, Build: reviewed(12, facts.Linked, ruletest.Claim, 15)},
		{Name: "not reached", Now: 16, Build: reviewed(12, facts.NoVerdict, ruletest.Claim, 15)},
		{Name: "of another object", Now: 16, Build: reviewed(12, facts.Unlinked, ruletest.ConfigMap, 15)},
		{Name: "the kubelet lost only a race", Now: 16, Build: reviewed(0, facts.Unlinked, ruletest.Claim, 15)},
		{Name: "the kubelet has been allowed since", Now: 40, Build: reviewed(12, facts.Unlinked, ruletest.Claim, 30)},
	})
}

func TestOnlyALastingRefusalIsReviewed(t *testing.T) {
	asAnother := ruletest.ClaimDenied
	asAnother.User = "system:node:n2"
	for name, test := range map[string]struct {
		build func(*ruletest.Scene)
		want  facts.Object
	}{
		"a race after binding":      {build: func(s *ruletest.Scene) { s.Pod("a"); s.Logged(ruletest.ConfigMapDenied, 27, 30) }},
		"a pod that is gone":        {build: func(s *ruletest.Scene) { s.Logged(ruletest.ClaimDenied, 0, 30) }},
		"a mirror pod":              {build: func(s *ruletest.Scene) { s.Pod("a").Mirror = true; s.Logged(ruletest.ConfigMapDenied, 0, 30) }},
		"refusals that stopped":     {build: func(s *ruletest.Scene) { s.Pod("a"); s.Logged(ruletest.ClaimDenied, 0, 5) }},
		"another node's credential": {build: func(s *ruletest.Scene) { s.Pod("a"); s.Logged(asAnother, 0, 30) }},
		"refused for 6 s":           {build: func(s *ruletest.Scene) { s.Pod("a"); s.Logged(ruletest.ClaimDenied, 24, 28) }},
		"refused for 7 s":           {func(s *ruletest.Scene) { s.Pod("a"); s.Logged(ruletest.ClaimDenied, 23, 27) }, ruletest.Claim},
		"the latest of two": {func(s *ruletest.Scene) {
			s.Pod("a")
			s.Logged(ruletest.ClaimDenied, 0, 20)
			s.Logged(ruletest.ConfigMapDenied, 22, 29)
		}, ruletest.ConfigMap},
	} {
		s := ruletest.NewScene()
		test.build(s)
		if got := auth.RefusedObject(&s.Snapshot, ruletest.At(30)); got != test.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestALagIsVagueUnlessItNamesAnAPIServer(t *testing.T) {
	for verdict, want := range map[facts.Verdict]bool{facts.Unlinked: false, facts.Linked: true, facts.NoVerdict: true} {
		s := ruletest.NewScene()
		s.Pod("a")
		s.Logged(ruletest.ClaimDenied, 0, 15)
		s.Reviews.Answers = []facts.Review{{Endpoint: netip.MustParseAddrPort("10.0.0.1:443"), Verdict: verdict}}
		if got := diagnose.Diagnose(&s.Snapshot, ruletest.At(15)).Findings[0]; got.Vague != want {
			t.Errorf("got %+v", got)
		}
	}
}
