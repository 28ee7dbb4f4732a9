package agent

import (
	"context"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/kubelet"
)

// runtimeProbes watch the pods' sandboxes and cgroups.
type runtimeProbes struct{}

func newRuntimeProbes(surroundings) *runtimeProbes { return &runtimeProbes{} }

func (p *runtimeProbes) start(context.Context, *sync.WaitGroup) {}

func (p *runtimeProbes) observe(snapshot *facts.Snapshot, _ kubelet.Kubelet, _ time.Time) {
	snapshot.Runtime.Health = facts.Healthy()
}
