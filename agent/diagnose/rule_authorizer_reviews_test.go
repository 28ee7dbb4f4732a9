package diagnose

import (
	"net/netip"
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestTheLaggingAPIServerIsNamed(t *testing.T) {
	const knows, lags, unknown = facts.Linked, facts.Unlinked, facts.NoVerdict
	told := func(name string, verdicts []facts.Verdict, says ...string) example {
		return example{name: name, now: 15, want: lines("event NodeAuthorizerLag since 0 a"), says: says, build: func(s *scene) {
			s.pod("a")
			s.log(claimDenied, 0, 15)
			for i, verdict := range verdicts {
				endpoint := netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(1 + i)}), 443)
				s.Reviews.Answers = append(s.Reviews.Answers, facts.Review{Endpoint: endpoint, Verdict: verdict})
			}
		}}
	}
	const unnamed = "because an apiserver does not yet know that it is on this node: its Node authorizer is behind"
	run(t, []example{
		told("one of five", []facts.Verdict{knows, knows, lags, knows, knows},
			"because apiserver 10.0.0.3:443 does not yet know that it is on this node (4 other apiservers do): its", "take it out of the load balancer"),
		told("two, and one not reached", []facts.Verdict{lags, lags, knows, unknown},
			"apiservers 10.0.0.1:443 and 10.0.0.2:443 do not yet know", "(1 other apiserver does and 1 more could not be checked): their"),
		told("all", []facts.Verdict{lags, lags, lags}, "because none of the 3 apiservers knows yet that it is on this node: their", "slow down"),
		told("all that were reached", []facts.Verdict{lags, lags, unknown}, "do not yet know that it is on this node (1 more could not be checked)", "check the apiservers' load"),
		told("the only one", []facts.Verdict{lags}, "apiserver 10.0.0.1:443 does not yet know that it is on this node: its", "check the apiservers' load"),
		told("all have caught up", []facts.Verdict{knows, knows}, "an apiserver does not yet know", "each endpoint knows by now"),
		told("one not reached is not blamed", []facts.Verdict{knows, unknown}, unnamed),
		told("no endpoints", nil, unnamed),
		{name: "the first answers are awaited", now: 15, build: func(s *scene) {
			s.pod("a")
			s.log(claimDenied, 0, 15)
			s.Reviews.Pending = true
		}},
	})
}

func TestAReviewStandsForTheKubeletsNextRefusal(t *testing.T) {
	reviewed := func(lastRefusal int, verdict facts.Verdict, object facts.Object, asked int) func(*scene) {
		return func(s *scene) {
			s.pod("a")
			s.log(claimDenied, 0, lastRefusal)
			s.Reviews.Answers = []facts.Review{{Endpoint: netip.MustParseAddrPort("10.0.0.1:443"), Verdict: verdict, Object: object, Asked: at(asked)}}
		}
	}
	run(t, []example{
		{name: "still refused after 15 s", now: 16, build: reviewed(12, facts.Unlinked, claim, 15), want: lines("event NodeAuthorizerLag since 0 a")},
		{name: "asked too soon", now: 19, build: reviewed(12, facts.Unlinked, claim, 14)},
		{name: "allowed by now", now: 16, build: reviewed(12, facts.Linked, claim, 15)},
		{name: "not reached", now: 16, build: reviewed(12, facts.NoVerdict, claim, 15)},
		{name: "of another object", now: 16, build: reviewed(12, facts.Unlinked, configMap, 15)},
		{name: "the kubelet lost only a race", now: 16, build: reviewed(0, facts.Unlinked, claim, 15)},
		{name: "the kubelet has been allowed since", now: 40, build: reviewed(12, facts.Unlinked, claim, 30)},
	})
}

func TestOnlyALastingRefusalIsReviewed(t *testing.T) {
	asAnother := claimDenied
	asAnother.User = "system:node:n2"
	for name, test := range map[string]struct {
		build func(*scene)
		want  facts.Object
	}{
		"a race after binding":      {build: func(s *scene) { s.pod("a"); s.log(configMapDenied, 27, 30) }},
		"a pod that is gone":        {build: func(s *scene) { s.log(claimDenied, 0, 30) }},
		"a mirror pod":              {build: func(s *scene) { s.pod("a").Mirror = true; s.log(configMapDenied, 0, 30) }},
		"refusals that stopped":     {build: func(s *scene) { s.pod("a"); s.log(claimDenied, 0, 5) }},
		"another node's credential": {build: func(s *scene) { s.pod("a"); s.log(asAnother, 0, 30) }},
		"a lookup, for 14 s":        {build: func(s *scene) { s.pod("a"); s.log(claimDenied, 16, 28) }},
		"a lookup, for 15 s":        {func(s *scene) { s.pod("a"); s.log(claimDenied, 15, 27) }, claim},
		"the latest of two":         {func(s *scene) { s.pod("a"); s.log(claimDenied, 0, 20); s.log(configMapDenied, 24, 29) }, configMap},
	} {
		s := newScene()
		test.build(s)
		if got := RefusedObject(&s.Snapshot, at(30)); got != test.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestALagIsVagueUnlessItNamesAnAPIServer(t *testing.T) {
	for verdict, want := range map[facts.Verdict]bool{facts.Unlinked: false, facts.Linked: true, facts.NoVerdict: true} {
		s := newScene()
		s.pod("a")
		s.log(claimDenied, 0, 15)
		s.Reviews.Answers = []facts.Review{{Endpoint: netip.MustParseAddrPort("10.0.0.1:443"), Verdict: verdict}}
		if got := Diagnose(&s.Snapshot, at(15)).Findings[0]; got.Vague != want {
			t.Errorf("got %+v", got)
		}
	}
}
