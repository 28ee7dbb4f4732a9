package agent

import (
	"context"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/apipath"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/kubelet"
)

// pathProbes watch the kubelet's dealings with the apiserver.
type pathProbes struct {
	path           *apipath.Probe
	lastUnanswered time.Time
}

func newPathProbes(s surroundings) *pathProbes {
	return &pathProbes{path: apipath.NewProbe(apipath.Config{
		ProcDir: s.procDir(),
		Server: func() (string, error) {
			found := s.kubelet.Find(time.Now())
			return found.Server, found.NoServer
		},
		Changed: s.wake,
	}, s.log.Named("apipath"))}
}

func (p *pathProbes) start(ctx context.Context, running *sync.WaitGroup) {
	running.Go(func() { p.path.Run(ctx) })
}

func (p *pathProbes) observe(snapshot *facts.Snapshot, _ kubelet.Kubelet, now time.Time) {
	snapshot.APIPath = p.path.Observe(now)
	// Where there is no tracer, the log is what sets off a dial.
	for _, series := range snapshot.Log.Series {
		if series.Cause.FailsAnyRequest() && series.Time.After(p.lastUnanswered) {
			p.lastUnanswered = series.Time
			p.path.Suspect()
		}
	}
}
