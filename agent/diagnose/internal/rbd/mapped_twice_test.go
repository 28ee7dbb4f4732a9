package rbd_test

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestRBDMappedTwice(t *testing.T) {
	twice := func(change func(*ruletest.Scene, *facts.RBDDevice)) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.OnRBD("a").Appeared = ruletest.At(-600)
			second := s.MapImage(time.Time{})
			second.Image, second.Appeared = "img0", ruletest.Start
			second.Use = facts.RBDUse{ByKubelet: true, UnmountedSince: ruletest.Start}
			change(s, second)
		}
	}
	plain := twice(func(*ruletest.Scene, *facts.RBDDevice) {})
	other := func(change func(*facts.RBDDevice)) func(*ruletest.Scene) {
		return twice(func(_ *ruletest.Scene, d *facts.RBDDevice) { d.Use = facts.RBDUse{}; change(d) })
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "a moment", Build: plain, Now: 14},
		{Name: "15 s", Build: plain, Now: 15, Want: ruletest.Lines("event RBDMappedTwice since 0 a"), Contains: []string{"kube/team/img0 (volume pv-a)", "/dev/rbd0 and /dev/rbd1"}},
		{Name: "not a leak as well", Build: plain, Now: 120, Want: ruletest.Lines("condition RBDMappedTwice since 0 a")},
		{Name: "unmapped", Build: twice(func(s *ruletest.Scene, _ *facts.RBDDevice) { s.RBD.Devices = s.RBD.Devices[:1] }), Now: 120},
		{Name: "read-only", Build: other(func(d *facts.RBDDevice) { d.ReadOnly = true }), Now: 120},
		{Name: "another namespace", Build: other(func(d *facts.RBDDevice) { d.Namespace = "" }), Now: 120},
		{Name: "another cluster", Build: other(func(d *facts.RBDDevice) { d.Cluster = "other" }), Now: 120},
		{Name: "no pod writes", Build: twice(func(s *ruletest.Scene, d *facts.RBDDevice) {
			d.Use, s.Mounts.Volumes[0].ReadOnly = facts.RBDUse{}, true
		}), Now: 120},
		{Name: "an administrator's", Build: twice(func(s *ruletest.Scene, d *facts.RBDDevice) { d.Use, s.Mounts.Volumes = facts.RBDUse{}, nil }), Now: 120},
		{
			Name: "a tenant's second map", Now: 120, Want: ruletest.Lines("pod-event RBDMappedTwice since 0 a b"),
			Build: twice(func(s *ruletest.Scene, d *facts.RBDDevice) {
				s.Pod("b").State = facts.PodStarted
				s.Mount("b", "config", d.Device)
			}),
		},
	})
}
