package rbd_test

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestRBDImageInUse(t *testing.T) {
	watched := func(s *ruletest.Scene) {
		mapFails(s, "a", "rpc error: code = Internal desc = rbd image kube/team/img0 is still being used", 0)
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "a failover", Build: watched, Now: 119, Want: ruletest.Lines("event RBDImageInUse since 0 a"), Contains: []string{"another client", "kube/team/img0 (volume pv-a)"}},
		{Name: "2 minutes", Build: watched, Now: 120, Want: ruletest.Lines("condition RBDImageInUse since 0 a")},
		{Name: "by this node", Build: func(s *ruletest.Scene) { watched(s); s.MapImage(time.Time{}) }, Want: ruletest.Lines("event RBDImageInUse since 0 a"), Contains: []string{"/dev/rbd0", "this node has mapped"}},
		{Name: "mounted", Build: func(s *ruletest.Scene) { watched(s); s.Mount("a", "pv-a", facts.DeviceNumber{Major: 254}) }, Now: 120},
		{Name: "an earlier pod's error", Build: func(s *ruletest.Scene) { watched(s); s.Pods.Items[0].Admitted = ruletest.At(110) }, Now: 120},
		{Name: "inline", Build: func(s *ruletest.Scene) { watched(s); s.Log.Series[0].Volume = "config" }, Now: 120, Want: ruletest.Lines("pod-event RBDImageInUse since 0 a")},
	})
}
