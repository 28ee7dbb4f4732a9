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
	failing := func(last int) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.Logged(facts.Signal{Kind: facts.RelistFailed, Error: "503 Service Unavailable"}, 0, last)
		}
	}
	event := ruletest.Lines("event PLEGUnhealthy since 0")
	ruletest.Run(t, []ruletest.Example{
		{Name: "lists fail while the runtime starts", Build: failing(19), Now: 25},
		{Name: "they keep failing", Build: failing(20), Now: 20, Want: event, Contains: []string{"503", "NotReady after 3 minutes"}},
		{Name: "the kubelet has yet to give up", Build: failing(170), Now: 170, Want: event},
		{Name: "they work again", Build: failing(60), Now: 80},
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
