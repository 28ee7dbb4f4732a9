package health_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestCephFSClientEvicted(t *testing.T) {
	denied := func(sessions ...string) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.StartedOn("a", ruletest.SomeShare)
			s.Watched().Remotes = []facts.Remote{{Device: ruletest.SomeShare, Type: "ceph", Source: "10.0.0.1:6789:/a", DeniedSince: ruletest.Start, Sessions: sessions}}
		}
	}
	logged := func(s *ruletest.Scene) { s.Kernel.Lines = []facts.KernelLine{{Text: "ceph: mds0 rejected session"}} }
	raised := ruletest.Lines("condition CephFSClientEvicted since 0 a")
	ruletest.Run(t, []ruletest.Example{
		{Name: "debugfs shows it", Build: denied("mds.0 rejected"), Want: raised, Contains: []string{"session is rejected", "10.0.0.1:6789:/a"}},
		{Name: "or else the log", Build: ruletest.With(denied(), logged), Want: raised, Contains: []string{"mds0 rejected session"}},
		{Name: "an earlier eviction of another client", Build: ruletest.With(denied("mds.0 open"), logged)},
		{Name: "a denial alone", Build: denied()},
		{Name: "a new pod on the same mount", Now: 12, Want: ruletest.Lines("condition CephFSClientEvicted since 0 a b"), Build: ruletest.With(denied("mds.0 rejected"), func(s *ruletest.Scene) {
			s.WaitingFor("b", facts.VolumeSource{}).Name = "pv-a"
			s.Mounts.Volumes = append(s.Mounts.Volumes, facts.VolumeMount{Kind: facts.Staged, Name: "pv-a", Device: ruletest.SomeShare})
		})},
	})
}
