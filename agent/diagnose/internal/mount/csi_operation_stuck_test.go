package mount_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestCSIOperationStuck(t *testing.T) {
	silent := func(s *ruletest.Scene) {
		s.Attaching("a", facts.Attached)
		s.Logged(ruletest.TimedOut("a", "data"), 123, 123)
	}
	flood := func(s *ruletest.Scene) {
		silent(s)
		s.Logged(ruletest.CSIFailed(facts.CallTimedOut, "deadline exceeded"), 130, 130)
		s.Logged(ruletest.CSIFailed(facts.CallStillRunning, "already exists"), 131, 500)
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "the first call may still return", Build: silent, Now: 125},
		{Name: "the kubelet never says", Build: silent, Now: 150, Want: ruletest.Lines("condition VolumeMountTimeout since 0 a")},
		{Name: "the flood folds under the first error", Build: flood, Now: 500, Want: ruletest.Lines("condition CSIOperationStuck since 10 a"), Contains: []string{"Evidence: deadline exceeded", "only the retries"}},
		{Name: "a retry after a kubelet restart", Now: 15, Build: func(s *ruletest.Scene) { s.Pod("a"); s.Logged(ruletest.CSIFailed(facts.CallStillRunning, ""), 0, 8) }},
		{Name: "mounted since", Now: 500, Build: func(s *ruletest.Scene) { flood(s); s.Mount("a", "pv-a", facts.DeviceNumber{}) }},
	})
}
