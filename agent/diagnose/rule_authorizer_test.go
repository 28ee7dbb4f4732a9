package diagnose

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var claimDenied = facts.Signal{
	Kind: facts.VolumeLookupFailed, Cause: facts.NoRelationship, Error: "no relationship found",
	Pod: facts.PodRef{Namespace: "shop", Name: "a"}, Volume: "data", Object: claim,
}

var configMapDenied = facts.Signal{Kind: facts.ReflectorFailed, Cause: facts.NoRelationship, Object: configMap}

func configFailed(pod string, cause facts.Cause) facts.Signal {
	return facts.Signal{Kind: facts.MountFailed, Cause: cause, Pod: facts.PodRef{UID: ref(pod).UID}, Volume: "config", Driver: "kubernetes.io/configmap"}
}

func TestNodeAuthorizerLag(t *testing.T) {
	denied := func(first, last int) func(*scene) {
		return func(s *scene) { s.pod("a"); s.log(claimDenied, first, last) }
	}
	but := func(change func(*scene, *facts.Pod)) func(*scene) {
		return func(s *scene) { change(s, s.pod("a")); s.log(claimDenied, 0, 90); s.log(configMapDenied, 0, 90) }
	}
	deniedAs := func(user string) func(*scene) {
		signal := claimDenied
		signal.User = user
		return func(s *scene) { s.pod("a"); s.log(signal, 0, 60) }
	}
	s := newScene()
	deniedAs("system:node:n2")(s)
	if found := nodeAuthorizerLag(newView(&s.Snapshot, at(60))); len(found) > 0 {
		t.Errorf("a refusal of another node's credentials gave %+v", found)
	}
	run(t, []example{
		{name: "a race just after binding", build: denied(0, 14), now: 30},
		{name: "15 s of denials", build: denied(0, 15), now: 15, want: lines("event NodeAuthorizerLag since 0 a")},
		{name: "59 s", build: denied(0, 50), now: 59, want: lines("event NodeAuthorizerLag since 0 a")},
		{
			name: "a minute", build: denied(0, 50), now: 60, want: lines("condition NodeAuthorizerLag since 0 a"),
			says: []string{"Since 2030-01-02T03:00:00Z, pod shop/a cannot start", "Storage is not at fault", "Evidence: no relationship found"},
		},
		{name: "the denials stopped, and the attach is slow", build: denied(0, 25), now: 60},
		{name: "denials of an earlier pod of that name", now: 105, build: but(func(_ *scene, p *facts.Pod) { p.Admitted = at(85) })},
		{name: "a pod that is gone", now: 90, build: func(s *scene) { s.log(claimDenied, 0, 90); s.log(configMapDenied, 0, 90) }},
		{name: "a pod that is leaving", now: 90, build: but(func(_ *scene, p *facts.Pod) { p.Stage = facts.PodLeaving })},
		{name: "a pod that runs", now: 90, build: but(func(_ *scene, p *facts.Pod) { p.Stage = facts.PodStarted })},
		{name: "a mirror pod", now: 90, build: but(func(_ *scene, p *facts.Pod) { p.Mirror = true })},
		{name: "objects that the pod does not name", now: 90, build: but(func(_ *scene, p *facts.Pod) { p.Volumes = []facts.Volume{{Name: "data"}} })},
		{name: "a pod that is pulling its image", now: 90, build: but(func(s *scene, p *facts.Pod) { s.Mounts.Progress[p.DirUID] = facts.PodProgress{Sandbox: true} })},
		{name: "volumes that have been set up since", now: 90, build: but(func(s *scene, p *facts.Pod) {
			s.Mounts.Progress[p.DirUID] = facts.PodProgress{ConfigMaps: []string{"config"}}
			s.mount("a", "pv-1", facts.DeviceNumber{})
		})},
		{name: "refused as this node", now: 60, want: lines("condition NodeAuthorizerLag since 0 a"), build: deniedAs("system:node:n1")},
		{
			name: "a Secret in the environment", now: 60, want: lines("condition NodeAuthorizerLag since 0 a"),
			build: func(s *scene) {
				pod := s.pod("a")
				pod.Stage, pod.Volumes, pod.Needs = facts.PodConfiguring, nil, []facts.Object{configMap}
				s.log(configMapDenied, 0, 40)
			},
		},
		{
			name: "a token", now: 70, want: lines("condition NodeAuthorizerLag since 0 a"),
			build: func(s *scene) {
				s.pod("a")
				s.log(facts.Signal{Kind: facts.MountFailed, Cause: facts.NoRelationship, Pod: facts.PodRef{UID: "uid-a"}, Volume: "token", Object: token}, 0, 63)
			},
		},
		{
			name: "a token of a service account that an older pod has too", now: 70, want: lines("condition NodeAuthorizerLag since 0 a"),
			build: func(s *scene) {
				s.pod("a")
				unnamed := facts.Object{Resource: facts.ServiceAccounts}
				s.log(facts.Signal{Kind: facts.MountFailed, Cause: facts.NoRelationship, Pod: facts.PodRef{UID: "uid-a"}, Volume: "token", Object: unnamed}, 0, 63)
			},
		},
		{
			name: "allowed at last, but the ConfigMap does not exist", now: 70, want: lines("pod-event VolumeSourceMissing since 32 a"),
			build: func(s *scene) {
				s.pod("a")
				s.log(configFailed("a", facts.CacheNotSynced), 1, 16)
				s.log(configMapDenied, 0, 20)
				s.log(configFailed("a", facts.SourceMissing), 32, 64)
			},
		},
		{
			name: "its symptoms wait while the denials are too few to judge", now: 30,
			build: func(s *scene) {
				s.pod("a")
				s.log(configMapDenied, 0, 12)
				s.log(configFailed("a", facts.CacheNotSynced), 1, 20)
			},
		},
		{
			name: "one cause for many pods and their symptoms, on 1.17", now: 130, want: lines("condition NodeAuthorizerLag since 0 a b c d e"),
			says: []string{"5 pods (shop/a, shop/b, shop/c and 2 more)", "fixed in 1.18"},
			build: func(s *scene) {
				s.Node.ServerMinor = 17
				s.log(configMapDenied, 0, 120)
				for _, name := range []string{"a", "b", "c", "d", "e"} {
					s.pod(name)
					s.log(configFailed(name, facts.CacheNotSynced), 1, 125)
					s.log(timedOut(name, "config"), 123, 123)
				}
			},
		},
	})
}
