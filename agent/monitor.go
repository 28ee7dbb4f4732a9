package agent

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/internal/metrics"
	"github.com/nodesleuth/nodesleuth/agent/internal/report"
	"github.com/nodesleuth/nodesleuth/agent/internal/serve"
)

// stuckAfter is over twice the longest that an apiserver can hold up the loop. The rest is for a starved CPU.
const stuckAfter = 3 * time.Minute

// monitor is the loop's metrics and its liveness check.
type monitor struct {
	metrics   *metrics.Metrics
	passBegan atomic.Pointer[time.Time]
}

func newMonitor(version string) *monitor {
	m := &monitor{metrics: metrics.New(version)}
	m.beginPass(time.Now())
	return m
}

// serve blocks until ctx ends, unless there is no address.
func (m *monitor) serve(ctx context.Context, address string, log *zap.Logger) {
	if address != "" {
		m.beginPass(time.Now()) // The agent may have waited long for another to leave the node.
		serve.Monitoring(ctx, address, m.metrics.Handler(), m.alive, log)
	}
}

func (m *monitor) beginPass(now time.Time) { m.passBegan.Store(&now) }

// noteUnchanged takes the time of a sample that made a pass needless.
func (m *monitor) noteUnchanged(now time.Time) {
	m.beginPass(now)
	m.metrics.NoteUnchanged(now)
}

// alive uses the monotonic clock, so setting the time cannot fail it.
func (m *monitor) alive() error {
	if stuck := time.Since(*m.passBegan.Load()); stuck > stuckAfter {
		return fmt.Errorf("the agent's loop has been stuck for %v", stuck.Round(time.Second))
	}
	return nil
}

// record updates the metrics after a full pass.
func (m *monitor) record(pass api.Pass, status report.Status) {
	probes := map[string]metrics.Probe{}
	for name, health := range pass.Snapshot.Health {
		if !health.Off {
			probes[string(name)] = metrics.Probe{Working: health.Working, Stale: health.Stale != "", Behind: health.Lag}
		}
	}
	m.metrics.Record(metrics.Pass{Began: pass.Time, Took: time.Since(pass.Time), Snapshot: pass.Snapshot, Diagnosis: pass.Diagnosis, Probes: probes, Report: status})
}
