package rbd_test

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestRBDClientBlocklisted(t *testing.T) {
	refuse := func(device *facts.RBDDevice) {
		device.ClientAddress, device.Blocklisting = "10.0.0.9:0/77", facts.Blocklisting{Since: ruletest.Start, Evidence: "rbd: rbd0: write result -108"}
	}
	fenced := func(s *ruletest.Scene) { refuse(s.OnRBD("a")) }
	ruletest.Run(t, []ruletest.Example{
		{
			Name: "at once", Build: fenced, Want: ruletest.Lines("condition RBDClientBlocklisted since 0 a"),
			Contains: []string{"kube/team/img0 (/dev/rbd0, volume pv-a)", "pod shop/a", "10.0.0.9:0/77", "result -108"},
		},
		{Name: "its filesystem's stop is no second finding", Want: ruletest.Lines("condition RBDClientBlocklisted since 0 a"), Build: func(s *ruletest.Scene) {
			fenced(s)
			device := s.RBD.Devices[0].Device
			s.Mounts.Filesystems = []facts.Filesystem{{Device: device, EmergencyReadOnly: true}}
			s.Watched().Disks = []facts.Disk{{Device: device, Name: "rbd0", RefusesSince: ruletest.Start}}
		}},
		{Name: "I/O works again", Build: func(s *ruletest.Scene) { s.OnRBD("a") }, Now: 60},
		{Name: "unmounted", Build: func(s *ruletest.Scene) { fenced(s); s.Mounts.Volumes = nil }, Now: 60},
		{Name: "not a pod's", Build: func(s *ruletest.Scene) { refuse(s.MapImage(time.Time{})) }, Now: 600},
		{Name: "inline", Build: func(s *ruletest.Scene) { fenced(s); s.Mounts.Volumes[0].Name = "config" }, Want: ruletest.Lines("pod-event RBDClientBlocklisted since 0 a")},
		{
			Name: "raw block", Build: func(s *ruletest.Scene) { fenced(s); s.Mounts.Volumes[0].Kind = facts.Block },
			Want: ruletest.Lines("condition RBDClientBlocklisted since 0 a"),
		},
		{
			Name: "one finding, with the maps that share the client", Now: 30, Want: ruletest.Lines("condition RBDClientBlocklisted since 0 a b c"),
			Build: func(s *ruletest.Scene) {
				fenced(s)
				refuse(s.OnRBD("b"))
				mapFails(s, "c", mapError("rbd: map failed: (108) Cannot send after transport endpoint shutdown"), 20)
			},
		},
	})
}
