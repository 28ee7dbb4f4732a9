package agent

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/agent/internal/nodelock"
	"github.com/nodesleuth/nodesleuth/probes"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// minPodRun lets an agent report a node that stops each pod as soon as it starts. It is within the pod's grace period.
const minPodRun = 8 * time.Second

// lastAtLeast returns a context that ends with parent, but no sooner than least from now. Its cancel ends it at once.
func lastAtLeast(parent context.Context, least time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	timer := time.AfterFunc(least, func() { context.AfterFunc(parent, cancel) })
	return ctx, func() { timer.Stop(); cancel() }
}

// lockNode keeps the probes warm until no other agent runs on the node, or ctx ends.
// Only then may the caller listen on its ports, and read the conditions that it takes over.
func lockNode(ctx context.Context, set *probes.Set, log *zap.Logger) (unlock func()) {
	locked := make(chan func())
	go func() { locked <- nodelock.Acquire(ctx, set.Node().Name, log) }()
	for {
		select {
		case unlock := <-locked:
			return unlock
		case now := <-time.After(probes.SamplePeriod):
			set.Observe(facts.Reported{}, now)
		}
	}
}
