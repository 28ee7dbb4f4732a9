package health_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestMountStale(t *testing.T) {
	named := func(name string) func(*ruletest.Scene) {
		return ruletest.OnShare(facts.Remote{Stale: []facts.StaleVolume{{Name: name, Since: ruletest.At(5), Error: "stale file handle"}}})
	}
	raised := ruletest.Lines("condition MountStale since 5 a")
	ruletest.Run(t, []ruletest.Example{
		{Name: "at once", Build: named("pv-a"), Now: 5, Want: raised, Contains: []string{"pv-a", "filer:/a", "Evidence: statfs: stale file handle"}},
		{Name: "its neighbour on the export is sound", Now: 5, Want: raised, Build: func(s *ruletest.Scene) { named("pv-a")(s); s.StartedOn("b", ruletest.SomeShare) }},
		{Name: "answered", Build: ruletest.OnShare(facts.Remote{}), Now: 5},
		{Name: "unmounted", Build: ruletest.Unmounted(named("pv-a")), Now: 5},
		{Name: "a FUSE daemon has ended", Build: ruletest.OnShare(facts.Remote{AbortedSince: ruletest.At(5)}), Now: 5, Want: raised, Contains: []string{"pv-a", "FUSE daemon ended"}},
		{Name: "its pod has finished", Now: 5, Want: ruletest.Lines("condition MountStale since 5"), Build: func(s *ruletest.Scene) { named("pv-a")(s); s.Pods.Items[0].State = facts.PodFinished }},
		{Name: "an inline volume is the tenant's", Build: ruletest.MadeInline(named("config")), Now: 5, Want: ruletest.Lines("pod-event MountStale since 5 a")},
	})
}
