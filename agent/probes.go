package agent

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"go.uber.org/zap"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/config"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/kube"
	"github.com/nodesleuth/nodesleuth/agent/internal/report"
	"github.com/nodesleuth/nodesleuth/probes/blockdev"
	"github.com/nodesleuth/nodesleuth/probes/devices"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/mounts"
)

// A probeGroup fills in one subject's part of the snapshot.
type probeGroup interface {
	start(ctx context.Context, running *sync.WaitGroup)
	// observe may read what the groups before it have filled in. It must not block.
	observe(snapshot *facts.Snapshot, found kubelet.Kubelet, now time.Time)
}

// surroundings are what the groups are made from.
type surroundings struct {
	Options
	node     facts.Node
	client   rest.Interface
	budget   report.Budget
	kubelet  *kubelet.Finder
	devices  *devices.Probe
	blockdev blockdev.Reader
	// wake asks for a diagnosis before the next is due. It does not block.
	wake func()
	log  *zap.Logger
}

func (o Options) procDir() string { return filepath.Join(o.HostRoot, "proc") }
func (o Options) sysDir() string  { return filepath.Join(o.HostRoot, "sys") }

// switchedOff is the health of a probe that the config switches off.
func switchedOff(probe config.Probe) facts.Health {
	return facts.SwitchedOff("the config file switches off the probe " + string(probe))
}

// probes wires the sources of facts together.
type probes struct {
	node    facts.Node
	rules   diagnose.Rulebook
	host    mounts.Host
	kubelet *kubelet.Finder
	devices *devices.Probe
	cluster *clusterProbes
	runtime *runtimeProbes
	groups  []probeGroup
	changed chan struct{}
	changes changeLog
	// noAPI is set only for a check that does without.
	noAPI error
}

func newProbes(options Options, client rest.Interface, budget report.Budget, log *zap.Logger) (*probes, error) {
	booted, err := bootTime(options.procDir())
	if err != nil {
		return nil, fmt.Errorf("the host's /proc is not at %s; check --host-root: %w", options.procDir(), err)
	}
	finder, err := kubelet.NewFinder(options.procDir(), options.Kubelet)
	if err != nil {
		return nil, err
	}
	blocks := blockdev.NewReader(options.sysDir())
	if options.Config.IsOff(config.EBPF) {
		blocks = blockdev.Unavailable{Err: errors.New(switchedOff(config.EBPF).Failure)}
	}
	p := &probes{
		node:    facts.Node{Name: options.NodeName, Booted: booted},
		rules:   diagnose.NewRulebook(options.Config.Tuning),
		host:    mounts.Host{Root: options.HostRoot, Booted: booted},
		kubelet: finder,
		devices: devices.NewProbe(options.HostRoot, blocks),
		changed: make(chan struct{}, 1),
		changes: changeLog{log: log},
	}
	s := surroundings{Options: options, node: p.node, client: client, budget: budget, kubelet: finder, devices: p.devices, blockdev: blocks, wake: p.wake, log: log}
	p.cluster, p.runtime = newClusterProbes(s), newRuntimeProbes(s)
	logs := newLogProbes(s, func() []facts.Pod { return p.cluster.pods.Observe().Items })
	// The log comes first, as the others read it.
	p.groups = []probeGroup{logs, p.cluster, newPathProbes(s), newVolumeProbes(s), p.runtime}
	if !options.Config.IsOff(config.AccessReviews) {
		p.groups = append(p.groups, newReviewProbes(s))
	}
	return p, nil
}

func bootTime(procDir string) (time.Time, error) {
	proc, err := procfs.NewFS(procDir)
	if err != nil {
		return time.Time{}, err
	}
	stat, err := proc.Stat()
	return time.Unix(int64(stat.BootTime), 0), err
}

func (p *probes) wake() {
	select {
	case p.changed <- struct{}{}:
	default: // One is already due.
	}
}

func (p *probes) start(ctx context.Context, running *sync.WaitGroup) {
	for _, group := range p.groups {
		group.start(ctx, running)
	}
}

// observe must be called from one goroutine.
func (p *probes) observe(now time.Time) *facts.Snapshot {
	found := p.kubelet.Find(now)
	snapshot := &facts.Snapshot{Node: p.node}
	for _, group := range p.groups {
		group.observe(snapshot, found, now)
	}
	p.changes.kubelet(found)
	for name, health := range healthOf(snapshot) {
		p.changes.health(name, health)
	}
	return snapshot
}

func (p *probes) judge(snapshot *facts.Snapshot, now time.Time) look {
	l := look{snapshot: snapshot, at: now, rules: p.rules, diagnosis: p.rules.Diagnose(snapshot, now), stalePods: p.cluster.pods.IsStale(now), noAPI: p.noAPI}
	if l.stalePods {
		l.diagnosis = l.diagnosis.WithStalePods()
	}
	if l.noAPI != nil {
		l.diagnosis = l.diagnosis.WithoutAPI()
	}
	l.evident = l.diagnosis.Evident()
	return l
}

// addresses is safe for concurrent use.
func (p *probes) addresses() kube.Addresses {
	return p.cluster.addresses()
}
