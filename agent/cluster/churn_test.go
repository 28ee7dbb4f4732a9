package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestOnlyAFewUnwatchedNodesAreRead(t *testing.T) {
	const agents, listed = "/api/v1/namespaces/nodesleuth/pods", "GET /api/v1/pods"
	fleet := func(s *apiserver, heartbeat time.Duration) Fleet {
		t.Helper()
		for i := range 5000 {
			s.lists["/api/v1/nodes"] = append(s.lists["/api/v1/nodes"], fmt.Sprintf(`{"metadata": {"name": "n%d"}, "status": {"conditions": [
				{"type": "Ready", "status": "True"}, {"type": "PodRuntimeProblem", "status": "False", "lastHeartbeatTime": %q}]}}`,
				i, time.Now().Add(-heartbeat).Format(time.RFC3339)))
		}
		const agent = `{"metadata": {"namespace": "nodesleuth", "uid": "own", "labels": {"app.kubernetes.io/name": "nodesleuth"}},
			"spec": {"nodeName": "n4999"}, "status": {"containerStatuses": [{"restartCount": 3, "state": {"waiting": {}}}]}}`
		s.lists[agents] = []string{agent, `{"spec": {"nodeName": "n0"}, "status": {"containerStatuses": [{"state": {"running": {}}}]}}`}
		s.lists["/api/v1/pods"] = []string{strings.NewReplacer(`"namespace": "nodesleuth"`, `"namespace": "shop"`, "own", "imitation").Replace(agent), agent}
		view, err := s.client(t).Fleet(t.Context())
		must(t, err)
		return view
	}

	s := newAPIServer()
	if view := fleet(s, time.Minute); s.count(listed) != 1 || view.Unwatched["n4999"].AgentPod != "own" || len(view.Unseen) > 0 {
		t.Errorf("with agents on the hosts, got %+v and %q", view.Unwatched, view.Unseen)
	}
	s = newAPIServer()
	if view := fleet(s, time.Hour); s.count(listed) != maxUnwatched || view.Unwatched["n4999"] == nil || view.Unwatched["n0"] != nil || len(view.Unseen) != 1 {
		t.Errorf("with no agents, got %+v and %q", view.Unwatched, view.Unseen)
	}
	s = newAPIServer()
	s.forbidden = "/api/v1/pods"
	if view := fleet(s, time.Hour); s.count(listed) != 1 || len(view.Unseen) == 0 {
		t.Errorf("with no right to list pods, got %q from %q", view.Unseen, s.requests)
	}
}
