package render

import (
	"io"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/api"
)

func TestAFleetWithNoAgentIsNoAllClear(t *testing.T) {
	one := []api.Gap{{Node: "worker"}}
	for want, report := range map[int]api.FleetReport{0: {Nodes: 2, NoAgent: one, Healthy: 1}, 2: {Nodes: 2, NoAgent: one, Stale: one}} {
		if got := ExitStatus(Fleet(io.Discard, JSON, report), "test", io.Discard); got != want {
			t.Errorf("%+v: got the status %d", report, got)
		}
	}
}
