package diagnose

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestMountMissing(t *testing.T) {
	gone := func(name string, stage facts.PodStage) func(*scene) {
		return func(s *scene) {
			s.watched().Missing = []facts.MissingMount{{PodDirUID: ref("a").UID, Name: name, Since: at(0)}}
			s.pod("a").Stage = stage
		}
	}
	run(t, []example{
		{name: "a driver may be remounting it", build: gone("pv-a", facts.PodStarted), now: 14},
		{name: "gone", build: gone("pv-a", facts.PodStarted), now: 15, want: lines("event MountMissing since 0 a"), says: []string{"volume pv-a of pod shop/a is no longer mounted"}},
		{name: "for two minutes", build: gone("pv-a", facts.PodStarted), now: 120, want: lines("condition MountMissing since 0 a")},
		{name: "a raw device", now: 15, want: lines("event MountMissing since 0 a"), says: []string{"cannot get the device"}, build: func(s *scene) {
			gone("pv-a", facts.PodStarted)(s)
			s.VolumeHealth.Missing[0].Raw = true
		}},
		{name: "mounted again", build: onDisk(facts.Disk{}), now: 120},
		{name: "its pod is leaving", build: gone("pv-a", facts.PodLeaving), now: 120},
		{name: "an inline volume is the tenant's", build: gone("config", facts.PodStarted), now: 120, want: lines("pod-event MountMissing since 0 a")},
	})
}
