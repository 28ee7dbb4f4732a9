package capacity_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeResizeStuck(t *testing.T) {
	at := func(step facts.ResizeStep, text string) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.StartedOn("a", ruletest.Sdb)
			s.Storage.Sizes = []facts.ClaimSize{{PodUID: ruletest.Ref("a").UID, Claim: "db", Volume: "pv-a"}}
			if step != 0 {
				s.Storage.Sizes[0].Resize = facts.Resize{Step: step, Has: "1Gi", Wanted: "2Gi", Since: ruletest.Start, Error: text}
			}
		}
	}
	logged := func(s *ruletest.Scene) {
		s.Logged(facts.Signal{Kind: facts.ExpandFailed, Pod: facts.PodRef{UID: ruletest.Ref("a").UID}, Volume: "pv-a", Error: "resize2fs failed"}, 0, 8)
	}
	told := ruletest.Lines("event VolumeResizeStuck since 0 a")
	ruletest.Run(t, []ruletest.Example{
		{Name: "no resizer", Build: at(facts.ResizeUntouched, ""), Now: 600, Want: told, Contains: []string{"from 1Gi to 2Gi", "The controller is behind: no resizer"}},
		{Name: "a cloud takes its time", Build: at(facts.ResizeAtController, ""), Now: 179},
		{Name: "but not that long", Build: at(facts.ResizeAtController, ""), Now: 180, Want: told, Contains: []string{"The controller is behind"}},
		{Name: "or it fails", Build: at(facts.ResizeAtController, "quota"), Now: 15, Want: told, Contains: []string{"The controller is behind", "quota"}},
		{Name: "the kubelet has yet to sync the pod", Build: at(facts.ResizeAtNode, ""), Now: 90},
		{Name: "the kubelet fails", Build: ruletest.With(at(facts.ResizeAtNode, ""), logged), Now: 15, Want: told, Contains: []string{"The node is behind", "resize2fs failed", "node n1"}},
		{Name: "one failure before the pod started", Now: 40, Build: ruletest.With(at(0, ""), func(s *ruletest.Scene) { s.Logged(ruletest.CSIFailed(facts.ResizeFailed, "busy"), 0, 0) })},
		{Name: "and then succeeds, in silence", Build: ruletest.With(at(0, ""), logged), Now: 40},
	})
	ruletest.WantAnalyzed(t, `Warning  VolumeResizeFailed  2m (x9 over 9m)  external-resizer disk.csi  resize volume "pv-1" by resizer "disk.csi" failed: rpc error: code = Internal desc = quota`,
		"VolumeResizeStuck", "The controller is behind")
}
