// Package metrics gives the agent's Prometheus metrics.
//
// The loop only hands over its latest pass. The series are made from that when
// someone scrapes, so an agent that no one scrapes pays next to nothing. Every
// label's values come from a fixed set, or are the apiserver addresses of the moment.
package metrics

import (
	"maps"
	"net/http"
	"runtime"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/report"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Pass is one iteration of the agent's loop. Nothing in it may change once it is recorded.
type Pass struct {
	Began     time.Time
	Took      time.Duration
	Snapshot  *facts.Snapshot
	Diagnosis diagnose.Diagnosis
	// Probes leaves out those that are switched off, or idle.
	Probes map[string]Probe
	Report report.Status
}

// Probe is the state of one source of facts.
type Probe struct {
	Working bool
	// Stale says that its facts are no newer than at the last pass, though it works.
	Stale bool
	// Behind is the age of its facts, when they are not stale.
	Behind time.Duration
}

// Metrics is safe for concurrent use.
type Metrics struct {
	registry *prometheus.Registry
	requests *prometheus.CounterVec

	mu     sync.Mutex
	latest Pass
	passes uint64
	busy   time.Duration
	// current has the time up to which each probe's facts are known to be complete.
	current map[string]time.Time
}

// New returns Metrics with a registry of their own.
func New(version string) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry(), requests: newRequestCounter(), current: map[string]time.Time{}}
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "nodesleuth_build_info", Help: "Always 1.",
		ConstLabels: prometheus.Labels{"version": version, "goversion": runtime.Version()},
	})
	build.Set(1)
	m.registry.MustRegister(build, m.requests, passCollector{m}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	return m
}

// Record replaces the last pass.
func (m *Metrics) Record(pass Pass) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.latest = pass
	m.passes++
	m.busy += pass.Took
	maps.DeleteFunc(m.current, func(name string, _ time.Time) bool { _, awake := pass.Probes[name]; return !awake })
	for name, probe := range pass.Probes {
		if _, known := m.current[name]; !known || (probe.Working && !probe.Stale) {
			m.current[name] = pass.Began.Add(-probe.Behind)
		}
	}
}

// NoteUnchanged records that the facts of the last pass still hold.
func (m *Metrics) NoteUnchanged(now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, probe := range m.latest.Probes {
		if probe.Working && !probe.Stale && probe.Behind == 0 {
			m.current[name] = now
		}
	}
}

// Handler does not compress: a compressor would cost the node more memory than all the metrics do.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true})
}
