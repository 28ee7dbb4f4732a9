package diagnose

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func (s *scene) rbd(stillSince time.Time) *facts.RBDDevice {
	id := len(s.RBD.Devices)
	s.RBD.Devices = append(s.RBD.Devices, facts.RBDDevice{
		Name: fmt.Sprint("rbd", id), Device: facts.DeviceNumber{Major: 254, Minor: 16 * id},
		Pool: "kube", Namespace: "team", Image: fmt.Sprint("img", id), InFlight: 4, StillSince: stillSince,
	})
	return &s.RBD.Devices[id]
}

func TestRBDIOStalled(t *testing.T) {
	stalled := func(s *scene) { s.pod("a").Stage = facts.PodStarted; s.mount("a", "pv-a", s.rbd(start).Device) }
	run(t, []example{
		{name: "busy", now: 600, build: func(s *scene) { s.rbd(time.Time{}) }},
		{name: "a pause", build: stalled, now: 14},
		{name: "15 s", build: stalled, now: 15, want: lines("event RBDIOStalled since 0 a"), says: []string{"kube/team/img0 (/dev/rbd0, volume pv-a)", "pod shop/a"}},
		{name: "an OSD's restart", build: stalled, now: 119, want: lines("event RBDIOStalled since 0 a")},
		{name: "2 minutes", build: stalled, now: 120, want: lines("condition RBDIOStalled since 0 a")},
		{name: "no pod", now: 120, want: lines("condition RBDIOStalled since 0"), build: func(s *scene) { s.rbd(start) }},
		{
			name: "one finding for all, through encryption too", now: 120, want: lines("condition RBDIOStalled since 0 a b"), says: []string{"img0", "img1"},
			build: func(s *scene) {
				stalled(s)
				luks := facts.DeviceNumber{Major: 253}
				s.rbd(at(30)).Holders = []facts.DeviceNumber{luks}
				s.pod("b").Stage = facts.PodLeaving
				s.mount("b", "pv-b", luks)
			},
		},
		{
			name: "an inline volume is the tenant's", now: 120, want: lines("pod-event RBDIOStalled since 0 a"),
			build: func(s *scene) { stalled(s); s.Mounts.Volumes[0].Name = "config" },
		},
	})
}
