package mount_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeOwnershipSlow(t *testing.T) {
	warned := func(s *ruletest.Scene) {
		s.Pod("a")
		s.Mount("a", "pv-a", facts.DeviceNumber{})
		s.Logged(facts.Signal{Kind: facts.OwnershipSlow, Pod: ruletest.Ref("a"), Volume: "pv-a"}, 2, 2)
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "1.17 warns on every mount", Build: warned, Now: 20},
		{Name: "and then pulls an image", Now: 90, Build: func(s *ruletest.Scene) {
			warned(s)
			s.Mounts.Progress[ruletest.Ref("a").UID] = facts.PodProgress{Sandbox: true}
		}},
		{Name: "or waits for another volume", Now: 90, Build: func(s *ruletest.Scene) {
			warned(s)
			s.Pods.Items[0].Volumes = append(s.Pods.Items[0].Volumes, facts.Volume{Name: "logs", Claim: "logs"})
		}},
		{
			Name: "slow", Now: 130, Want: ruletest.Lines("pod-event VolumeOwnershipSlow since 0 a"), Contains: []string{"OnRootMismatch"},
			Build: func(s *ruletest.Scene) { warned(s); s.Logged(ruletest.TimedOut("a", "data"), 123, 123) },
		},
	})
}
