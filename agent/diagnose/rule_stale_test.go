package diagnose

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestMountStale(t *testing.T) {
	named := func(name string) func(*scene) {
		return onShare(facts.Remote{Stale: []facts.StaleVolume{{Name: name, Since: at(5), Error: "stale file handle"}}})
	}
	raised := lines("condition MountStale since 5 a")
	run(t, []example{
		{name: "at once", build: named("pv-a"), now: 5, want: raised, says: []string{"pv-a", "filer:/a", "Evidence: statfs: stale file handle"}},
		{name: "its neighbour on the export is sound", now: 5, want: raised, build: func(s *scene) { named("pv-a")(s); s.startedOn("b", someShare) }},
		{name: "answered", build: onShare(facts.Remote{}), now: 5},
		{name: "unmounted", build: unmounted(named("pv-a")), now: 5},
		{name: "a FUSE daemon has ended", build: onShare(facts.Remote{AbortedSince: at(5)}), now: 5, want: raised, says: []string{"pv-a", "FUSE daemon ended"}},
		{name: "its pod has finished", now: 5, want: lines("condition MountStale since 5"), build: func(s *scene) { named("pv-a")(s); s.Pods.Items[0].Stage = facts.PodFinished }},
		{name: "an inline volume is the tenant's", build: madeInline(named("config")), now: 5, want: lines("pod-event MountStale since 5 a")},
	})
}
