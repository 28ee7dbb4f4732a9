package agent

import (
	"context"
	"time"
)

// minPodRun lets an agent report a node that stops each pod as soon as it starts. It is within the pod's grace period.
const minPodRun = 8 * time.Second

// lastAtLeast returns a context that ends with parent, but no sooner than least from now. Its cancel ends it at once.
func lastAtLeast(parent context.Context, least time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	timer := time.AfterFunc(least, func() { context.AfterFunc(parent, cancel) })
	return ctx, func() { timer.Stop(); cancel() }
}
