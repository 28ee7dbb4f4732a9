package diagnose

import "testing"

func TestOnlyWhatStopsTheAgentIsUrgent(t *testing.T) {
	s := newScene()
	s.agent(churned)
	if got := Diagnose(&s.Snapshot, at(110)).Urgent().Findings; len(got) > 0 {
		t.Errorf("mere signs are urgent: %+v", got)
	}
	s.stopped(churned, "b", "c")
	urgent := Diagnose(&s.Snapshot, at(110)).Urgent()
	if len(urgent.Findings) != 1 || len(urgent.Unjudged) != len(urgent.Sought())-1 {
		t.Fatalf("got %+v", urgent)
	}
	for _, u := range urgent.Unjudged {
		if u.Reason == PodSandboxChurn || u.Failure != "" {
			t.Errorf("got %+v", u)
		}
	}
}
