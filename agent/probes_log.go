package agent

import (
	"context"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/agent/config"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/journal"
	"github.com/nodesleuth/nodesleuth/probes/kernellog"
	"github.com/nodesleuth/nodesleuth/probes/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/kubeletlog"
	"github.com/nodesleuth/nodesleuth/probes/logfile"
)

// lookBack spans two of the kubelet's longest silences in a live failure.
const lookBack = 10 * time.Minute

// logProbes follow the kubelet's log and the kernel's.
type logProbes struct {
	surroundings
	// pods are those whose series a flood must not crowd out.
	pods    func() []facts.Pod
	signals *kubeletlog.Store
	matcher *kubeletlog.Matcher
	kernel  *kernellog.Follower

	source logSource
	tailer tailer
	// next passes a new tailer to the goroutine that runs them, one at a time.
	next chan tailer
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

func newLogProbes(s surroundings, pods func() []facts.Pod) *logProbes {
	return &logProbes{surroundings: s, pods: pods, kernel: kernellog.NewFollower(s.node.Booted, s.procDir()), next: make(chan tailer, 1)}
}

func (p *logProbes) start(ctx context.Context, running *sync.WaitGroup) {
	if p.Config.IsOff(config.KubeletLog) {
		return
	}
	now := time.Now()
	p.follow(p.kubelet.Find(now), now)
	running.Go(func() {
		stop := func() {}
		for {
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
	})
}

func (p *logProbes) observe(snapshot *facts.Snapshot, found kubelet.Kubelet, now time.Time) {
	if p.Config.IsOff(config.KubeletLog) {
		snapshot.Log.Health = switchedOff(config.KubeletLog)
	} else {
		p.follow(found, now)
		// The health is read first: if it says the log is caught up, the series are too.
		snapshot.Log = facts.Log{
			Health: p.tailer.Health(), Series: p.signals.Series(now),
			Evicted: p.signals.Evicted(), Truncated: p.signals.Truncated(), Reading: p.tailer.Reading(now),
		}
		snapshot.Matches = p.matcher.Matches()
	}
	if p.Config.IsOff(config.KernelLog) {
		snapshot.Kernel.Health = switchedOff(config.KernelLog)
	} else {
		snapshot.Kernel = p.kernel.Observe(now)
	}
}

// follow starts afresh when the kubelet turns out to log elsewhere, as when the agent started before it.
func (p *logProbes) follow(found kubelet.Kubelet, now time.Time) {
	source := p.sourceOf(found)
	if p.tailer != nil && source == p.source {
		return
	}
	signals, matcher := kubeletlog.NewStore(), kubeletlog.NewMatcher(patternsOf(p.Config.Tuning.LogRules))
	signals.Pods = p.pods
	p.source, p.signals, p.matcher = source, signals, matcher
	since := slices.MaxFunc([]time.Time{p.node.Booted, now.Add(-lookBack)}, time.Time.Compare)
	joiner := kubeletlog.NewJoiner(func(at time.Time, message string) {
		signals.Add(at, message)
		matcher.Add(at, message)
	})
	joiner.Layout = source.layout
	if source.file != "" {
		p.log.Info("following the kubelet's log file", zap.String("file", source.file))
		roots := []string{filepath.Join(p.procDir(), "1/root"), p.HostRoot}
		p.tailer = logfile.NewTailer(logfile.Config{Roots: roots, Path: source.file, Since: since}, joiner)
	} else {
		p.tailer = journal.NewTailer(journal.Config{HostRoot: p.HostRoot, Dir: p.JournalDir, Since: since, Unit: p.unit, Writer: p.writer}, joiner, p.log.Named("journal"))
	}
	select {
	case <-p.next: // It never ran.
	default:
	}
	p.next <- p.tailer
}

func patternsOf(rules []diagnose.LogRule) (patterns []kubeletlog.Pattern) {
	for _, rule := range rules {
		patterns = append(patterns, kubeletlog.Pattern{Name: string(rule.Reason), Regexp: rule.Pattern, MaxQuiet: rule.ClearAfter})
	}
	return patterns
}

func (p *logProbes) sourceOf(found kubelet.Kubelet) logSource {
	var source logSource
	if p.JournalDir == "" {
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

func (p *logProbes) unit() journal.Unit {
	found := p.kubelet.Last()
	return journal.Unit{Name: found.Unit, Certain: found.LogsToUnit}
}

func (p *logProbes) writer() int {
	if found := p.kubelet.Last(); found.LogsToUnit {
		return found.PID
	}
	return 0
}
