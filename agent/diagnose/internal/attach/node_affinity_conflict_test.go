package attach_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeNodeAffinityConflict(t *testing.T) {
	elsewhere := func(s *ruletest.Scene) {
		s.Attaching("a", facts.AttachUnknown).Conflict = facts.AffinityConflict{Label: "zone", Wants: "eu-1a", Has: "eu-1b", ImmediateClass: "gp2"}
		s.Logged(ruletest.TimedOut("a", "data"), 123, 123)
	}
	ruletest.Run(t, []ruletest.Example{
		{
			Name: "never a condition", Build: elsewhere, Now: 130, Want: ruletest.Lines("event VolumeNodeAffinityConflict since 0 a"),
			Contains: []string{"pv-a (vol-0a1b) needs a node whose zone is eu-1a, and this node has eu-1b", "gp2 has Immediate binding", "WaitForFirstConsumer", "may destroy"},
		},
		{Name: "the pod is gone", Now: 130, Build: func(s *ruletest.Scene) { elsewhere(s); s.Pods.Items = nil }},
	})
}
