package mount_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeSourceSyncTimeout(t *testing.T) {
	unsynced := func(s *ruletest.Scene) {
		s.Pod("a")
		s.Logged(facts.Signal{Kind: facts.ReflectorFailed, Object: ruletest.ConfigMap, Error: "too many requests"}, 0, 100)
		s.Logged(ruletest.ConfigFailed("a", facts.CacheNotSynced), 0, 70)
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "one miss", Now: 120, Build: func(s *ruletest.Scene) { s.Pod("a"); s.Logged(ruletest.ConfigFailed("a", facts.CacheNotSynced), 1, 1) }},
		{Name: "again and again", Build: unsynced, Now: 120, Want: ruletest.Lines("condition VolumeSourceSyncTimeout since 0 a"), Contains: []string{"Evidence: too many requests"}},
		{Name: "left behind by an outage", Now: 120, Build: func(s *ruletest.Scene) { unsynced(s); s.APIPath.Recovered = ruletest.At(80) }},
		{Name: "a name that a tenant made up", Now: 120, Want: ruletest.Lines("pod-event VolumeSourceSyncTimeout since 0 a"), Contains: []string{"mend that name"}, Build: func(s *ruletest.Scene) {
			unsynced(s)
			misnamed := ruletest.Object(facts.ConfigMaps, "no,such\nname")
			s.Pods.Items[0].Volumes[1].Needs = []facts.Object{misnamed}
			s.Logged(facts.Signal{Kind: facts.ReflectorFailed, Cause: facts.Forbidden, User: "system:node:n1", Object: misnamed}, 0, 100)
			s.Log.Series[len(s.Log.Series)-1].Count = 9
		}},
		{Name: "synced since", Now: 120, Build: func(s *ruletest.Scene) { unsynced(s); ruletest.ConfigReady(s) }},
	})
}
