package unmount_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestOrphanedPodVolume(t *testing.T) {
	until := func(last int) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.Mounts.Dir = "/var/lib/kubelet"
			s.Logged(facts.Signal{Kind: facts.OrphanedPod, Pod: facts.PodRef{UID: "uid-a"}, Error: "directory not empty"}, 0, last)
		}
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "it lasts", Build: until(20), Now: 21, Want: ruletest.Lines("event OrphanedPodVolume since 0"), Contains: []string{"/var/lib/kubelet/pods/uid-a", "Evidence: directory not empty", "move each volume's directory"}},
		{Name: "never a condition", Build: until(900), Now: 900, Want: ruletest.Lines("event OrphanedPodVolume since 0")},
		{Name: "mended", Build: until(60), Now: 73},
		{Name: "a few rounds of a normal teardown", Build: until(14), Now: 22},
		{Name: "a volume is still mounted there", Now: 60, Build: func(s *ruletest.Scene) { until(60)(s); s.Mount("a", "pv-a", facts.DeviceNumber{}) }},
		{Name: "the pod exists", Now: 60, Build: func(s *ruletest.Scene) { until(60)(s); s.Pod("a").State = facts.PodStarted }},
	})
}
