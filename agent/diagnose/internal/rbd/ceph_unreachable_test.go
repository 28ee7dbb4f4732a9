package rbd_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestCephUnreachable(t *testing.T) {
	outage := func(s *ruletest.Scene, since, last int, lost bool) {
		s.RBD.Monitors = facts.MonitorOutage{Since: ruletest.At(since), Last: ruletest.At(last), Addresses: []string{"10.0.0.1:6789"}, SessionLost: lost, Evidence: "libceph: mon0"}
	}
	cutOff := func(s *ruletest.Scene) { s.OnRBD("a").StillSince = ruletest.Start; outage(s, 30, 30, true) }
	timedOut := mapError("rbd: map failed: (110) Connection timed out")
	ruletest.Run(t, []ruletest.Example{
		{Name: "I/O goes on", Build: func(s *ruletest.Scene) { s.OnRBD("a"); outage(s, 0, 0, true) }, Now: 600},
		{Name: "a monitor fails over during a stall", Build: cutOff, Now: 44, Want: ruletest.Lines("event RBDIOStalled since 0 a")},
		{Name: "one cause", Build: cutOff, Now: 45, Want: ruletest.Lines("event CephUnreachable since 30 a"), Contains: []string{"monitor at 10.0.0.1:6789", "/dev/rbd0", "pod shop/a"}},
		{Name: "2 minutes", Build: cutOff, Now: 150, Want: ruletest.Lines("condition CephUnreachable since 30 a")},
		{Name: "a session again", Build: func(s *ruletest.Scene) { s.OnRBD("a") }, Now: 150},
		{Name: "inline", Build: func(s *ruletest.Scene) { cutOff(s); s.Mounts.Volumes[0].Name = "config" }, Now: 150, Want: ruletest.Lines("pod-event CephUnreachable since 30 a")},
		{
			Name: "inline, while the client hunts", Now: 600, Want: ruletest.Lines("pod-event RBDIOStalled since 0 a"),
			Build: func(s *ruletest.Scene) { cutOff(s); outage(s, 599, 599, true); s.Mounts.Volumes[0].Name = "config" },
		},
		{
			Name: "another map's monitor is not this stall's", Now: 60, Want: ruletest.Lines("event RBDIOStalled since 0 a"),
			Build: func(s *ruletest.Scene) { cutOff(s); outage(s, 0, 60, false) },
		},
		{
			Name: "a map times out", Now: 120, Want: ruletest.Lines("condition CephUnreachable since 0 a"),
			Build: func(s *ruletest.Scene) { mapFails(s, "a", timedOut, 100); outage(s, 0, 100, false) },
		},
		{
			Name: "the driver's call times out", Now: 120, Want: ruletest.Lines("condition CephUnreachable since 0 a"),
			Build: func(s *ruletest.Scene) {
				mapFails(s, "a", "rpc error: code = DeadlineExceeded desc = context deadline exceeded", 100)
				outage(s, 0, 100, false)
			},
		},
		{
			Name: "old lines", Now: 120, Want: ruletest.Lines("condition RBDMapFailed since 0 a"),
			Build: func(s *ruletest.Scene) { mapFails(s, "a", timedOut, 100); outage(s, -900, -800, false) },
		},
	})
}
