package report

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestANewAgentKeepsAPodUntilItHasFoundItsEvent(t *testing.T) {
	pod := diagnose.AffectedPod{PodRef: facts.PodRef{UID: "a"}}
	e := episode{inherited: true, announced: true, found: time.Unix(0, 0), finding: diagnose.Finding{Pods: []diagnose.AffectedPod{pod}}}
	if got := e.withUntold(diagnose.Finding{}, e.found.Add(4*time.Second)); len(got.Pods) != 1 {
		t.Errorf("got %+v", got.Pods)
	}
	e.warned = map[target]written{target(pod.PodRef): {}}
	if got := e.withUntold(diagnose.Finding{}, e.found.Add(8*time.Second)); len(got.Pods) != 0 {
		t.Errorf("once it was told, got %+v", got.Pods)
	}
}
