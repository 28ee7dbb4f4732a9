package runtime_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
)

func TestOnlyWhatStopsTheAgentIsUrgent(t *testing.T) {
	s := ruletest.NewScene()
	addAgent(s, churned)
	if got := diagnose.Diagnose(&s.Snapshot, ruletest.At(110)).Urgent().Findings; len(got) > 0 {
		t.Errorf("mere signs are urgent: %+v", got)
	}
	stopped(s, churned, "b", "c")
	urgent := diagnose.Diagnose(&s.Snapshot, ruletest.At(110)).Urgent()
	if len(urgent.Findings) != 1 || len(urgent.Unjudged) != len(urgent.Enabled())-1 {
		t.Fatalf("got %+v", urgent)
	}
	for _, u := range urgent.Unjudged {
		if u.Reason == "PodSandboxChurn" || u.Failure != "" {
			t.Errorf("got %+v", u)
		}
	}
}
