package pods

import (
	"context"
	"path/filepath"
	"strconv"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

// Probe puts the node's pods in the snapshot. Without the API, it reads them from the node.
type Probe struct {
	*Watcher
	env   *probe.Env
	watch facts.Health
}

// NewProbe takes a source of at least one route, for a watch that has stopped.
func NewProbe(env *probe.Env, routes func() []Route) *Probe {
	p := &Probe{Watcher: NewWatcher(env.API.Client, env.Node, routes), env: env}
	p.store.changed = env.Wake
	return p
}

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.PodsProbe }

// Run blocks until ctx ends, unless there is no API.
func (p *Probe) Run(ctx context.Context) {
	if p.env.API.Missing.Cause == "" {
		p.Watcher.Run(ctx)
	}
}

// Observe fills in Pods. It needs the kubelet and its log.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	// The path leads through the kubelet's own view of the mounts.
	kubeletDir := filepath.Join(p.env.ProcDir(), strconv.Itoa(max(snapshot.Kubelet.PID, 1)), "root", snapshot.Kubelet.Dir)
	logWarmingUp := snapshot.Health[facts.KubeletLogProbe].WarmingUp()
	if p.env.API.Missing.Cause != "" {
		if logWarmingUp {
			return facts.Health{}
		}
		local := Local(p.env.HostRoot, kubeletDir, snapshot.Log, now)
		snapshot.Pods = local.Pods
		return local.Health
	}
	p.watch = p.Compare(OnNode{HostRoot: p.env.HostRoot, KubeletDir: kubeletDir, Log: snapshot.Log, LogWarmingUp: logWarmingUp}, now)
	state := p.Watcher.Observe()
	snapshot.Pods = state.Pods
	snapshot.Pods.Awaited = p.Awaited(now)
	health := state.Health
	if p.watch.Failure == "" && p.IsStale(now) {
		health.Stale = facts.BrokenPodWatch
	}
	if health.Working && p.watch.Failure == "" {
		p.watch = facts.Healthy()
	}
	return health
}

// HasNews implements probes.Sampler. The watch announces the pods' changes itself, so this is about the watch.
func (p *Probe) HasNews(now time.Time) bool {
	return p.IsStale(now) || p.store.watched(now).silent || p.failover.isInDoubt()
}

// WatchHealth is the health of facts.PodWatchProbe, as of the last Observe.
func (p *Probe) WatchHealth() facts.Health { return p.watch.OrIdle() }

// Latest returns the pods as last seen. It may be called from any goroutine.
func (p *Probe) Latest() []facts.Pod { return p.Watcher.Observe().Items }
