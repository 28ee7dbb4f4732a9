// Package kubelettail follows the kubelet's log, in the journal or in a file, wherever the kubelet writes it.
// In the journal, the same reader also takes the container runtime's lines, which it would otherwise step over.
package kubelettail

import (
	"context"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/journal"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/kubeletlog"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/logfile"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/runtimelog"
	"github.com/nodesleuth/nodesleuth/probes/internal/node/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

// lookBack spans two of the kubelet's longest silences in a live failure.
const lookBack = 10 * time.Minute

// Probe is safe for concurrent use.
type Probe struct {
	env     *probe.Env
	kubelet *kubelet.Finder
	// pods are those whose series a flood must not crowd out.
	pods     func() []facts.Pod
	patterns []kubeletlog.Pattern
	// next passes a new tailer to Run, which runs one at a time.
	next chan tailer

	mu      sync.Mutex
	source  logSource
	tailer  tailer
	signals *kubeletlog.Store
	matcher *kubeletlog.Matcher
	runtime *runtimelog.Store
	// worked is as of the last Observe.
	worked bool
}

type tailer interface {
	Run(ctx context.Context)
	Health() facts.Health
	Reading(now time.Time) facts.LogReading
}

// logSource is what takes a new tailer when it changes. The journal's follows a change of unit by itself.
type logSource struct {
	file   string
	layout kubeletlog.Layout
}

// NewProbe returns a Probe that also counts the lines that match the user's patterns.
func NewProbe(env *probe.Env, finder *kubelet.Finder, pods func() []facts.Pod, patterns []kubeletlog.Pattern) *Probe {
	return &Probe{env: env, kubelet: finder, pods: pods, patterns: patterns, next: make(chan tailer, 1)}
}

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.KubeletLogProbe }

// Run blocks until ctx ends.
func (p *Probe) Run(ctx context.Context) {
	p.mu.Lock()
	p.follow(time.Now())
	p.mu.Unlock()
	var running sync.WaitGroup
	defer running.Wait()
	for stop := func() {}; ; {
		select {
		case <-ctx.Done():
			return
		case next := <-p.next:
			stop()
			own, cancel := context.WithCancel(ctx)
			stop = cancel
			running.Go(func() { defer cancel(); next.Run(own) })
		}
	}
}

// Observe fills in Log and Matches.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.follow(now)
	// The health is read first: if it says that the log is caught up, the series are too.
	health := p.tailer.Health()
	snapshot.Log = facts.Log{Series: merge(p.signals.Series(now), p.runtime.Series(now)), Evicted: p.signals.Evicted(), Truncated: p.signals.Truncated(), Reading: p.tailer.Reading(now)}
	snapshot.Matches = p.matcher.Matches()
	health.Lag, p.worked = snapshot.Log.Reading.Lag, health.Working
	return health
}

// HasNews implements probes.Sampler. Each error in the log announces itself, so this is about the reader.
func (p *Probe) HasNews(time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tailer.Health().Working != p.worked
}

// merge interleaves two lists by time, and keeps the order of each.
func merge(a, b []facts.Series) []facts.Series {
	if len(b) == 0 {
		return a
	}
	merged := make([]facts.Series, 0, len(a)+len(b))
	for _, series := range a {
		for len(b) > 0 && !b[0].Time.After(series.Time) {
			merged, b = append(merged, b[0]), b[1:]
		}
		merged = append(merged, series)
	}
	return append(merged, b...)
}

// follow starts afresh when the kubelet turns out to log elsewhere, as when the agent started before it. It needs p.mu.
func (p *Probe) follow(now time.Time) {
	source := p.sourceOf(p.kubelet.Last())
	if p.tailer != nil && source == p.source {
		return
	}
	signals, matcher, runtime := kubeletlog.NewStore(), kubeletlog.NewMatcher(p.patterns), runtimelog.NewStore(p.env.Targets.Errors)
	signals.Pods, signals.Patterns, signals.Added = p.pods, p.env.Targets.Errors, p.env.Wake
	p.source, p.signals, p.matcher, p.runtime = source, signals, matcher, runtime
	since := slices.MaxFunc([]time.Time{p.env.Node.Booted, now.Add(-lookBack)}, time.Time.Compare)
	joiner := kubeletlog.NewJoiner(func(at time.Time, message string) {
		if signals.Add(at, message); matcher.Add(at, message) {
			p.env.Wake()
		}
	})
	joiner.Layout = source.layout
	if source.file != "" {
		p.env.Log.Info("following the kubelet's log file", zap.String("file", source.file))
		roots := []string{filepath.Join(p.env.ProcDir(), "1/root"), p.env.HostRoot}
		p.tailer = logfile.NewTailer(logfile.Config{Roots: roots, Path: source.file, Since: since}, joiner)
	} else {
		p.tailer = journal.NewTailer(journal.Config{
			HostRoot: p.env.HostRoot, Dir: p.env.JournalDir, Since: since, Unit: p.unit, Writer: p.writer,
			Others: runtimelog.Units, AddOther: func(at time.Time, unit, line string) {
				if runtime.Add(at, unit, line) {
					p.env.Wake()
				}
			},
		}, joiner, p.env.Log.Named("journal"))
	}
	select {
	case <-p.next: // It never ran.
	default:
	}
	p.next <- p.tailer
}

func (p *Probe) sourceOf(found kubelet.Kubelet) logSource {
	var source logSource
	if p.env.JournalDir == "" {
		source.file = found.LogFile
	}
	switch {
	case found.Wrapped:
		source.layout = kubeletlog.Wrapped
	case found.Embedded:
		source.layout = kubeletlog.Shared
	}
	return source
}

func (p *Probe) unit() journal.Unit {
	found := p.kubelet.Last()
	return journal.Unit{Name: found.Unit, Certain: found.LogsToUnit}
}

func (p *Probe) writer() int {
	if found := p.kubelet.Last(); found.LogsToUnit {
		return found.PID
	}
	return 0
}
