package auth_test

import (
	"slices"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestNodeAuthorizerLag(t *testing.T) {
	denied := func(first, last int) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) { s.Pod("a"); s.Logged(ruletest.ClaimDenied, first, last) }
	}
	but := func(change func(*ruletest.Scene, *facts.Pod)) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			change(s, s.Pod("a"))
			s.Logged(ruletest.ClaimDenied, 0, 90)
			s.Logged(ruletest.ConfigMapDenied, 0, 90)
		}
	}
	deniedAs := func(user string) func(*ruletest.Scene) {
		signal := ruletest.ClaimDenied
		signal.User = user
		return func(s *ruletest.Scene) { s.Pod("a"); s.Logged(signal, 0, 60) }
	}
	s := ruletest.NewScene()
	deniedAs("system:node:n2")(s)
	if found := diagnose.Diagnose(&s.Snapshot, ruletest.At(60)).Findings; slices.ContainsFunc(found, func(f rule.Finding) bool { return f.Reason == "NodeAuthorizerLag" }) {
		t.Errorf("a refusal of another node's credentials gave %+v", found)
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "a race just after binding", Build: denied(0, 14), Now: 30},
		{Name: "15 s of denials", Build: denied(0, 15), Now: 15, Want: ruletest.Lines("event NodeAuthorizerLag since 0 a")},
		{Name: "59 s", Build: denied(0, 50), Now: 59, Want: ruletest.Lines("event NodeAuthorizerLag since 0 a")},
		{
			Name: "a minute", Build: denied(0, 50), Now: 60, Want: ruletest.Lines("condition NodeAuthorizerLag since 0 a"),
			Contains: []string{"pod shop/a cannot start", "Storage is not at fault", "Evidence: no relationship found"},
		},
		{Name: "the denials stopped, and the attach is slow", Build: denied(0, 25), Now: 60},
		{Name: "denials of an earlier pod of that name", Now: 105, Build: but(func(_ *ruletest.Scene, p *facts.Pod) { p.Admitted = ruletest.At(85) })},
		{Name: "a pod that is gone", Now: 90, Build: func(s *ruletest.Scene) {
			s.Logged(ruletest.ClaimDenied, 0, 90)
			s.Logged(ruletest.ConfigMapDenied, 0, 90)
		}},
		{Name: "a pod that is leaving", Now: 90, Build: but(func(_ *ruletest.Scene, p *facts.Pod) { p.State = facts.PodLeaving })},
		{Name: "a pod that runs", Now: 90, Build: but(func(_ *ruletest.Scene, p *facts.Pod) { p.State = facts.PodStarted })},
		{Name: "a mirror pod", Now: 90, Build: but(func(_ *ruletest.Scene, p *facts.Pod) { p.Mirror = true })},
		{Name: "objects that the pod does not name", Now: 90, Build: but(func(_ *ruletest.Scene, p *facts.Pod) { p.Volumes = []facts.Volume{{Name: "data"}} })},
		{Name: "a pod that is pulling its image", Now: 90, Build: but(func(s *ruletest.Scene, p *facts.Pod) { s.Mounts.Progress[p.DirUID] = facts.PodProgress{Sandbox: true} })},
		{Name: "volumes that have been set up since", Now: 90, Build: but(func(s *ruletest.Scene, p *facts.Pod) {
			s.Mounts.Progress[p.DirUID] = facts.PodProgress{ConfigMaps: []string{"config"}}
			s.Mount("a", "pv-1", facts.DeviceNumber{})
		})},
		{Name: "refused as this node", Now: 60, Want: ruletest.Lines("condition NodeAuthorizerLag since 0 a"), Build: deniedAs("system:node:n1")},
		{
			Name: "a Secret in the environment", Now: 60, Want: ruletest.Lines("condition NodeAuthorizerLag since 0 a"),
			Build: func(s *ruletest.Scene) {
				pod := s.Pod("a")
				pod.State, pod.Volumes, pod.Needs = facts.PodConfiguring, nil, []facts.Object{ruletest.ConfigMap}
				s.Logged(ruletest.ConfigMapDenied, 0, 40)
			},
		},
		{
			Name: "a token", Now: 70, Want: ruletest.Lines("condition NodeAuthorizerLag since 0 a"),
			Build: func(s *ruletest.Scene) {
				s.Pod("a")
				s.Logged(facts.Signal{Kind: facts.MountFailed, Cause: facts.NoRelationship, Pod: facts.PodRef{UID: "uid-a"}, Volume: "token", Object: ruletest.Token}, 0, 63)
			},
		},
		{
			Name: "a token of a service account that an older pod has too", Now: 70, Want: ruletest.Lines("condition NodeAuthorizerLag since 0 a"),
			Build: func(s *ruletest.Scene) {
				s.Pod("a")
				unnamed := facts.Object{Resource: facts.ServiceAccounts}
				s.Logged(facts.Signal{Kind: facts.MountFailed, Cause: facts.NoRelationship, Pod: facts.PodRef{UID: "uid-a"}, Volume: "token", Object: unnamed}, 0, 63)
			},
		},
		{
			Name: "allowed at last, but the ConfigMap does not exist", Now: 70, Want: ruletest.Lines("pod-event VolumeSourceMissing since 32 a"),
			Build: func(s *ruletest.Scene) {
				s.Pod("a")
				s.Logged(ruletest.ConfigFailed("a", facts.CacheNotSynced), 1, 16)
				s.Logged(ruletest.ConfigMapDenied, 0, 20)
				s.Logged(ruletest.ConfigFailed("a", facts.SourceMissing), 32, 64)
			},
		},
		{
			Name: "its symptoms wait while the denials are too few to judge", Now: 30,
			Build: func(s *ruletest.Scene) {
				s.Pod("a")
				s.Logged(ruletest.ConfigMapDenied, 0, 12)
				s.Logged(ruletest.ConfigFailed("a", facts.CacheNotSynced), 1, 20)
			},
		},
		{
			Name: "one cause for many pods and their symptoms, on 1.17", Now: 130, Want: ruletest.Lines("condition NodeAuthorizerLag since 0 a b c d e"),
			Contains: []string{"5 pods (shop/a, shop/b, shop/c and 2 more)", "fixed in 1.18"},
			Build: func(s *ruletest.Scene) {
				s.Node.ServerMinor = 17
				s.Logged(ruletest.ConfigMapDenied, 0, 120)
				for _, name := range []string{"a", "b", "c", "d", "e"} {
					s.Pod(name)
					s.Logged(ruletest.ConfigFailed(name, facts.CacheNotSynced), 1, 125)
					s.Logged(ruletest.TimedOut(name, "config"), 123, 123)
				}
			},
		},
	})
}
