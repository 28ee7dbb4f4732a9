package episode

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestANewAgentKeepsAPodUntilItHasFoundItsEvent(t *testing.T) {
	pod := diagnose.AffectedPod{PodRef: facts.PodRef{UID: "a"}}
	e := Episode{origin: inheritedUnread, phase: announced, announcedAt: time.Unix(0, 0), finding: diagnose.Finding{Pods: []diagnose.AffectedPod{pod}}}
	if got := e.keepUnreadPods(diagnose.Finding{}, e.announcedAt.Add(4*time.Second)); len(got.Pods) != 1 {
		t.Errorf("got %+v", got.Pods)
	}
	e.warnings = map[Target]Record{Target(pod.PodRef): {}}
	if got := e.keepUnreadPods(diagnose.Finding{}, e.announcedAt.Add(8*time.Second)); len(got.Pods) != 0 {
		t.Errorf("once it was read, got %+v", got.Pods)
	}
}
