package probes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/api/apiservers"
	"github.com/nodesleuth/nodesleuth/probes/internal/api/pods"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/kubeletlog"
	"github.com/nodesleuth/nodesleuth/probes/internal/node/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/blockdev"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/devices"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/mounts"
)

type (
	// API is the agent's connection to the apiservers.
	API = probe.API
	// Targets are the functions by which the rules ask the probes for costly facts.
	Targets = probe.Targets
	// Route is a way to an apiserver, on a connection of its own.
	Route = pods.Route
	// LogPattern is the pattern of one of the user's log rules.
	LogPattern = kubeletlog.Pattern
	// KubeletSettings override what is found out about the kubelet.
	KubeletSettings = kubelet.Settings
)

// Host says where to find things on the node.
type Host struct {
	// HostRoot is the directory that holds the host's /proc, /sys, /var/log and /run/log.
	HostRoot string
	// JournalDir and the fields of Kubelet are searched for if they are empty.
	JournalDir string
	Kubelet    KubeletSettings
}

// Config is what the probes need from the agent.
type Config struct {
	Host
	NodeName string
	API      API
	Targets  Targets
	// Detours returns other routes to the apiservers, for a watch that has stopped.
	Detours func() []Route
	// Patterns are those of the user's log rules.
	Patterns []LogPattern
	// Off says why a probe is switched off.
	Off map[facts.ProbeName]string
	// Once is for a command that ends as soon as no probe is warming up.
	Once bool
	Log  *zap.Logger
}

// Set runs the probes of one node. Start, Observe and Wait must be called from one goroutine, and the other methods may be called from any.
type Set struct {
	env     *probe.Env
	all     []Probe
	started map[facts.ProbeName]bool
	changed chan struct{}
	// logged has the failure that was last logged of each probe, which is empty if it worked.
	logged map[facts.ProbeName]string

	// These have users besides the table.
	kubelet *kubelet.Finder
	blocks  blockdev.Reader
	pods    *pods.Probe
	servers *apiservers.Probe
	devices *devices.Probe
}

// NewSet returns a Set that does nothing until Start.
func NewSet(config Config) (*Set, error) {
	s := &Set{changed: make(chan struct{}, 1), started: map[facts.ProbeName]bool{}, logged: map[facts.ProbeName]string{}}
	env := &probe.Env{
		HostRoot: config.HostRoot, JournalDir: config.JournalDir, Node: facts.Node{Name: config.NodeName},
		API: config.API, Targets: config.Targets, Off: config.Off, Once: config.Once, Wake: s.Wake, Log: config.Log,
	}
	var err error
	if env.Node.Booted, err = probe.BootTime(env.ProcDir()); err != nil {
		return nil, fmt.Errorf("the host's /proc is not at %s; check --host-root: %w", env.ProcDir(), err)
	}
	if s.kubelet, err = kubelet.NewFinder(env.ProcDir(), config.Kubelet); err != nil {
		return nil, err
	}
	s.env, s.blocks = env, blockdev.NewReader(env.SysDir())
	if env.IsOff(facts.EBPFProbe) {
		s.blocks = blockdev.Unavailable{Err: errors.New(env.Off[facts.EBPFProbe])}
	}
	s.pods, s.servers, s.devices = pods.NewProbe(env, config.Detours), apiservers.NewProbe(env), devices.NewProbe(env.HostRoot, s.blocks)
	s.all = s.table(config.Patterns)
	return s, nil
}

// Node identifies the machine.
func (s *Set) Node() facts.Node { return s.env.Node }

// Start runs the named probes, or all if none is named, until ctx ends. It skips those that are off or already run.
func (s *Set) Start(ctx context.Context, running *sync.WaitGroup, only ...facts.ProbeName) {
	for _, p := range s.all {
		if name := p.Name(); !s.started[name] && !s.env.IsOff(name) && (len(only) == 0 || slices.Contains(only, name)) {
			s.started[name] = true
			running.Go(func() { p.Run(ctx) })
		}
	}
}

// Observe takes a snapshot, and logs each change in a probe's health. It takes what the agent has reported so far.
func (s *Set) Observe(reported facts.Reported, now time.Time) *facts.Snapshot {
	snapshot := &facts.Snapshot{Health: make(map[facts.ProbeName]facts.Health, len(s.all)), NoAPI: s.env.API.Missing, Reported: reported, Node: s.env.Node}
	for _, p := range s.all {
		name := p.Name()
		health := facts.SwitchedOff(s.env.Off[name])
		if !s.env.IsOff(name) {
			health = p.Observe(snapshot, now)
		}
		if !health.Idle {
			snapshot.Health[name] = health
			s.logChange(name, health)
		}
	}
	return snapshot
}

func (s *Set) logChange(name facts.ProbeName, health facts.Health) {
	if last, known := s.logged[name]; health.WarmingUp() || (known && last == health.Failure) {
		return
	}
	s.logged[name] = health.Failure
	which, cause := zap.String("probe", string(name)), zap.String("cause", health.Failure)
	switch {
	case health.Working:
		s.env.Log.Info("probe works", which)
	case health.Off:
		s.env.Log.Info("probe is off", which, cause)
	default:
		s.env.Log.Error("probe failed; the agent goes on without it", which, cause)
	}
}

// Addresses returns the apiservers' addresses as last seen, and the HOST:PORT that the kubelet connects to.
func (s *Set) Addresses() (servers facts.APIServers, ofKubelet string) {
	return s.servers.Latest(), s.kubelet.Find(time.Now()).Server
}

// ListPods asks the API for the node's pods once, apart from the watch.
func (s *Set) ListPods(ctx context.Context) (facts.Pods, facts.Health) { return s.pods.List(ctx) }

// SearchVolume searches the node afresh for all that holds a volume. If ctx ends first, the result has a gap.
func (s *Set) SearchVolume(ctx context.Context, volume facts.VolumeID, pods []facts.Pod) facts.VolumeSearch {
	return s.devices.Search(ctx, volume, pods, func() (facts.Mounts, facts.Health) {
		found := s.kubelet.Find(time.Now())
		return mounts.Read(s.env, facts.Kubelet{PID: found.PID, Dir: found.Dir})
	})
}
