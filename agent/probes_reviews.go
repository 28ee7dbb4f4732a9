package agent

import (
	"context"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/kube"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/reviews"
)

// reviewProbes find out which apiserver lags. They read the log, the pods and the mounts.
type reviewProbes struct{ reviews *reviews.Probe }

func newReviewProbes(s surroundings) reviewProbes {
	return reviewProbes{reviews.NewProbe(reviews.Config{
		Client: s.client, Node: s.node.Name, To: kube.ToEndpoint, Allow: s.budget.AllowReview, Changed: s.wake,
	})}
}

func (p reviewProbes) start(ctx context.Context, running *sync.WaitGroup) {
	running.Go(func() { p.reviews.Run(ctx) })
}

func (p reviewProbes) observe(snapshot *facts.Snapshot, _ kubelet.Kubelet, now time.Time) {
	snapshot.Reviews = p.reviews.Observe(diagnose.RefusedObject(snapshot, now), snapshot.APIServers.Endpoints, now)
}
