package agent

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/agent/internal/nodelock"
)

// awaitTurn keeps the probes warm until no other agent runs on the node, or ctx ends.
// Only then may the caller listen, and read the conditions that it takes over.
func (p *probes) awaitTurn(ctx context.Context, log *zap.Logger) (release func()) {
	taken := make(chan func())
	go func() { taken <- nodelock.Acquire(ctx, p.node.Name, log) }()
	for {
		select {
		case release := <-taken:
			return release
		case now := <-time.After(period):
			p.observe(now)
		}
	}
}
