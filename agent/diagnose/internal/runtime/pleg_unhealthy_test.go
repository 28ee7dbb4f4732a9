package runtime_test

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func stallPLEG(s *ruletest.Scene, first, last, stalled int) {
	s.Logged(facts.Signal{Kind: facts.PLEGStalled, Stalled: time.Duration(stalled) * time.Second}, first, last)
	s.Runtime.Readiness.NotReady, s.Runtime.Readiness.PLEGStalled = true, true
}

func TestPLEGUnhealthy(t *testing.T) {
	ruletest.Run(t, []ruletest.Example{
		{Name: "stalled", Now: 195, Build: func(s *ruletest.Scene) {
			s.Logged(facts.Signal{Kind: facts.RelistFailed, Error: "message larger than max"}, 0, 194)
			stallPLEG(s, 180, 194, 194)
			s.Pod("new")
		}, Want: ruletest.Lines("condition PLEGUnhealthy since 0 new"), Contains: []string{"message larger than max"}},
		{Name: "one slow relist", Now: 184, Build: func(s *ruletest.Scene) { stallPLEG(s, 180, 183, 183) }},
		{Name: "the log alone", Now: 195, Build: func(s *ruletest.Scene) { stallPLEG(s, 180, 194, 194); s.Runtime.Readiness = facts.Readiness{} }},
		{Name: "recovered", Now: 220, Build: func(s *ruletest.Scene) { stallPLEG(s, 180, 200, 200) }},
		{Name: "a slow start", Now: 40, Build: func(s *ruletest.Scene) { stallPLEG(s, 0, 40, 0) }},
		{Name: "no relist since the start", Now: 130, Build: func(s *ruletest.Scene) { stallPLEG(s, 0, 130, 0) }, Want: ruletest.Lines("condition PLEGUnhealthy since 0")},
	})
}
