package rbd_test

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestRBDIOStalled(t *testing.T) {
	stalled := func(s *ruletest.Scene) {
		s.Pod("a").State = facts.PodStarted
		s.Mount("a", "pv-a", s.MapImage(ruletest.Start).Device)
	}
	unseen := func(s *ruletest.Scene) { s.MapImage(ruletest.Start).Use.Origin = facts.OriginUnseen }
	ruletest.Run(t, []ruletest.Example{
		{Name: "busy", Now: 600, Build: func(s *ruletest.Scene) { s.MapImage(time.Time{}) }},
		{Name: "a pause", Build: stalled, Now: 14},
		{Name: "15 s", Build: stalled, Now: 15, Want: ruletest.Lines("event RBDIOStalled since 0 a"), Contains: []string{"kube/team/img0 (/dev/rbd0, volume pv-a)", "pod shop/a"}},
		{Name: "an OSD's restart", Build: stalled, Now: 119, Want: ruletest.Lines("event RBDIOStalled since 0 a")},
		{Name: "2 minutes", Build: stalled, Now: 120, Want: ruletest.Lines("condition RBDIOStalled since 0 a")},
		{Name: "no pod", Now: 120, Want: ruletest.Lines("condition RBDIOStalled since 0"), Build: func(s *ruletest.Scene) { s.MapImage(ruletest.Start) }},
		{
			Name: "one finding for all, through encryption too", Now: 120, Want: ruletest.Lines("condition RBDIOStalled since 0 a b"), Contains: []string{"img0", "img1"},
			Build: func(s *ruletest.Scene) {
				stalled(s)
				luks := facts.DeviceNumber{Major: 253}
				s.MapImage(ruletest.At(30)).Holders = []facts.DeviceNumber{luks}
				s.Pod("b").State = facts.PodLeaving
				s.Mount("b", "pv-b", luks)
			},
		},
		{
			Name: "an inline volume is the tenant's", Now: 120, Want: ruletest.Lines("pod-event RBDIOStalled since 0 a"),
			Build: func(s *ruletest.Scene) { stalled(s); s.Mounts.Volumes[0].Name = "config" },
		},
		{Name: "and stays so when its pod is gone", Now: 120, Want: ruletest.Lines("pod-event RBDIOStalled since 0"), Build: func(s *ruletest.Scene) { s.MapImage(ruletest.Start).Use.Origin = facts.FromPodSpec }},
		{Name: "it may be inline", Now: 120, Want: ruletest.Lines("event RBDIOStalled since 0"), Build: unseen},
		{Name: "not where no kubelet has the plugin", Now: 120, Want: ruletest.Lines("condition RBDIOStalled since 0"), Build: func(s *ruletest.Scene) { unseen(s); s.Node.ServerMinor = 34 }},
		{Name: "nor in a claim's cluster", Now: 120, Want: ruletest.Lines("condition RBDIOStalled since 0"), Build: func(s *ruletest.Scene) { unseen(s); s.OnRBD("a") }},
		{Name: "a claim in another cluster", Now: 120, Want: ruletest.Lines("event RBDIOStalled since 0"), Build: func(s *ruletest.Scene) { unseen(s); s.OnRBD("a").Cluster = "other" }},
		{Name: "the driver's call that hangs on it is no second finding", Now: 130, Want: ruletest.Lines("condition RBDIOStalled since 0 a"), Build: func(s *ruletest.Scene) {
			unseen(s)
			mapFails(s, "a", "rpc error: code = DeadlineExceeded", 120)
			s.Log.Series[0].Cause = facts.CallTimedOut
			s.Storage.Volumes = []facts.BoundVolume{{PodUID: ruletest.Ref("a").UID, Name: "pv-a", ID: "kube/img0"}}
		}},
	})
}

func TestRBDIOStalledNamesTheOSD(t *testing.T) {
	waiting := func(osds ...facts.OSD) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			device := s.OnRBD("a")
			device.StillSince, device.WaitsFor = ruletest.Start, osds
		}
	}
	want := ruletest.Lines("event RBDIOStalled since 0 a")
	ruletest.Run(t, []ruletest.Example{
		{Name: "frozen", Build: waiting(facts.OSD{ID: 3, Address: "10.0.0.3:6801"}), Now: 15, Want: want, Contains: []string{"wait for osd.3 at 10.0.0.3:6801."}},
		{Name: "down", Build: waiting(facts.OSD{ID: facts.NoOSD}), Now: 15, Want: want, Contains: []string{"no OSD up"}},
	})
}
