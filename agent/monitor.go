package agent

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/agent/internal/metrics"
	"github.com/nodesleuth/nodesleuth/agent/internal/report"
	"github.com/nodesleuth/nodesleuth/agent/internal/serve"
)

// wedgedAfter is over twice the longest that an apiserver can hold up the loop. The rest is for a starved CPU.
const wedgedAfter = 3 * time.Minute

// monitor is what the loop shows of itself: its metrics, and that it turns.
type monitor struct {
	metrics *metrics.Metrics
	turned  atomic.Pointer[time.Time]
}

func newMonitor(version string) *monitor {
	m := &monitor{metrics: metrics.New(version)}
	m.turn(time.Now())
	return m
}

// serve blocks until ctx ends, unless there is no address.
func (m *monitor) serve(ctx context.Context, address string, log *zap.Logger) {
	if address != "" {
		m.turn(time.Now()) // The agent may have waited long for another to leave the node.
		serve.Monitoring(ctx, address, m.metrics.Handler(), m.alive, log)
	}
}

// turn marks the start of a pass.
func (m *monitor) turn(now time.Time) { m.turned.Store(&now) }

// alive uses the monotonic clock, so setting the time cannot fail it.
func (m *monitor) alive() error {
	if still := time.Since(*m.turned.Load()); still > wedgedAfter {
		return fmt.Errorf("the agent's loop has not turned for %v", still.Round(time.Second))
	}
	return nil
}

// record ends a pass that was judged and reported.
func (m *monitor) record(seen look, status report.Status) {
	probes := map[string]metrics.Probe{}
	for name, health := range healthOf(seen.snapshot) {
		probe := metrics.Probe{Working: health.Working}
		switch name {
		case podsProbe:
			probe.Stale = seen.stalePods
		case logProbe:
			probe.Behind = seen.snapshot.Log.Reading.Lag
		}
		if !health.Off {
			probes[name] = probe
		}
	}
	m.metrics.Record(metrics.Pass{Began: seen.at, Took: time.Since(seen.at), Snapshot: seen.snapshot, Diagnosis: seen.diagnosis, Probes: probes, Report: status})
}
