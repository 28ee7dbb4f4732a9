package diagnose

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestOrphanedPodVolume(t *testing.T) {
	until := func(last int) func(*scene) {
		return func(s *scene) {
			s.Mounts.Dir = "/var/lib/kubelet"
			s.log(facts.Signal{Kind: facts.OrphanedPod, Pod: facts.PodRef{UID: "uid-a"}, Error: "directory not empty"}, 0, last)
		}
	}
	run(t, []example{
		{name: "it lasts", build: until(20), now: 21, want: lines("event OrphanedPodVolume since 0"), says: []string{"/var/lib/kubelet/pods/uid-a", "Evidence: directory not empty", "move each volume's directory"}},
		{name: "never a condition", build: until(900), now: 900, want: lines("event OrphanedPodVolume since 0")},
		{name: "mended", build: until(60), now: 73},
		{name: "a few rounds of a normal teardown", build: until(14), now: 22},
		{name: "a volume is still mounted there", now: 60, build: func(s *scene) { until(60)(s); s.mount("a", "pv-a", facts.DeviceNumber{}) }},
		{name: "the pod exists", now: 60, build: func(s *scene) { until(60)(s); s.pod("a").Stage = facts.PodStarted }},
	})
}
