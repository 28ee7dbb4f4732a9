// Package apipath watches this node's routes to the apiserver.
//
// The eBPF tracer, or the kubelet's log, says when traffic goes unanswered, and
// fresh dials then say which addresses answer. While all is well, each address
// is connected to once, to learn whether this node can reach it at all, and then
// nothing runs until there is news.
//
// While the host's traffic goes unanswered, its packets are traced for ten seconds at a time, to see whether they leave.
// If a dial gets through all the same, 12 connects at once, each from its own port, show whether the path loses some
// flows, and TLS handshakes whether it loses large packets. A handshake that is too short is followed by two anonymous requests.
//
// While heartbeats fail, it sends GET /version and /readyz with no credentials, verified with the kubelet's CA. Behind an
// HTTP proxy, the proxy gets a bare connect and no request.
//
// The kubelet's server is resolved with the resolv.conf and hosts that the agent's pod started with. A process that exits
// before its pod is looked up is not counted.
package apipath

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/retry"
)

const (
	// checkPeriod is how often a broken route is dialled, or a name that does not resolve is looked up.
	checkPeriod = 5 * time.Second
	// minDialGap bounds the dials that a lossy route can set off.
	minDialGap = 2 * time.Second
	// A failed connect counts as new trouble if none has failed for quietPeriod.
	quietPeriod = 30 * time.Second
	// minNewsGap bounds the calls of Config.Changed that the tracer's events can set off.
	minNewsGap = time.Second
)

// Config is what the dials and the tracer need.
type Config struct {
	// ProcDir is the host's /proc.
	ProcDir string
	// Server returns the kubelet's HOST:PORT, or why it is not known.
	Server func() (string, error)
	// Trust returns nil if that address does not speak TLS. It is called only when the path looks broken.
	Trust func() *Trust
	// Changed is called, and must not block, when there is news that could begin or end a finding.
	Changed func()
	// NoPtrace says that the kubelet's files cannot be read.
	NoPtrace bool
	// NoTracer leaves eBPF alone. The tracer's health then stays zero.
	NoTracer bool
}

// A dialReasons is a set of reasons to dial.
type dialReasons int

const (
	// suspectKubelet is trouble at the kubelet's address, and suspectOthers trouble elsewhere.
	suspectKubelet dialReasons = 1 << iota
	suspectOthers
	// suspectRequests is the kubelet's requests failing.
	suspectRequests
	// suspectNew is trouble of a new kind or at a new address, which is dialled without waiting for the pace.
	suspectNew
	// suspectFlows is a connect to the kubelet's address that hangs, or a connection to it that has stalled. suspectSizes is only the latter.
	suspectFlows
	suspectSizes
)

// An origin is the host, or the pods together, and an address that it connects to.
type origin struct {
	isolated bool
	to       netip.AddrPort
}

// pathState is the facts, with the health of the dials and that of the eBPF program.
type pathState struct {
	facts.APIPath
	Health, Tracer facts.Health
}

// Probe is safe for concurrent use.
type Probe struct {
	config Config
	log    *zap.Logger
	woken  chan struct{}
	// history belongs to the goroutine that calls Observe.
	history history
	// lookout has a lock of its own.
	lookout lookout

	mu          sync.Mutex
	state       pathState
	others      []netip.AddrPort
	dialReasons dialReasons
	// nextLookup is when the kubelet's server should be resolved again. It is zero if that is no name.
	nextLookup time.Time
	lastNews   time.Time
	// tracer is nil unless it runs.
	tracer      *bpf.Tracer
	reached     map[netip.AddrPort]bool
	lastTrouble map[origin]time.Time
	sockets     sockets
	tallies     tallies
	// These are kept apart, so that the pods' connects cannot evict the host's.
	hostConnects, podConnects connects
}

func newProbe(config Config, log *zap.Logger) *Probe {
	return &Probe{config: config, log: log, lookout: lookout{log: log}, woken: make(chan struct{}, 1), reached: map[netip.AddrPort]bool{}, lastTrouble: map[origin]time.Time{}}
}

// Suspect says that a request of the kubelet's has failed, and whether it failed in a new way. It does not block.
func (p *Probe) Suspect(isNew bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.raise(suspectKubelet | suspectRequests); isNew {
		p.raise(suspectNew)
	}
}

// raise needs p.mu.
func (p *Probe) raise(s dialReasons) {
	p.dialReasons |= s
	probe.Signal(p.woken)
}

// follow takes the kubelet's server and the apiserver's other addresses, and wakes Run if they need its attention.
func (p *Probe) follow(server string, servers facts.APIServers, now time.Time) {
	others := slices.Clone(servers.Endpoints[:min(len(servers.Endpoints), maxEndpoints)])
	if servers.Service.IsValid() {
		others = append(others, servers.Service)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if server != p.state.Server || !slices.Equal(others, p.others) || (!p.nextLookup.IsZero() && now.After(p.nextLookup)) {
		probe.Signal(p.woken)
	}
	p.others = others
}

// current returns the state of the routes. It is warming up until the first dial ends.
func (p *Probe) current(now time.Time) pathState {
	flows, tracesPackets := p.lookout.flows(now)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.countLosses()
	p.state.SizeLimits = slices.DeleteFunc(p.state.SizeLimits, func(l facts.SizeLimit) bool { return now.Sub(l.At) > retention })
	p.state.Samples = slices.DeleteFunc(p.state.Samples, func(s facts.FlowSample) bool { return now.Sub(s.At) > retention })
	state := p.state
	state.Dials, state.Others, state.Samples = slices.Clone(state.Dials), slices.Clone(state.Others), slices.Clone(state.Samples)
	state.SizeLimits, state.Flows, state.TracesPackets = slices.Clone(state.SizeLimits), flows, tracesPackets
	for _, dials := range [][]facts.Dial{state.Dials, state.Others} {
		for i := range dials {
			dials[i].Reached = p.reached[dials[i].Address]
		}
	}
	state.Sockets, state.Tallies = p.sockets.recent(now), slices.Clone(p.tallies)
	state.Lost.Records = p.sockets.evicted + p.hostConnects.evicted + p.podConnects.evicted
	state.Connects = slices.Concat(p.hostConnects.recent(now), p.podConnects.recent(now))
	return state
}

func (p *Probe) update(change func(*pathState)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.state)
}

// Run blocks until ctx ends. If the tracer cannot load, dials go on without it.
func (p *Probe) Run(ctx context.Context) {
	tracing := p.startTracing()
	defer tracing.stop()
	r := rounds{probe: p}
	defer r.firstConnects.Wait()

	var kubelet server
	var traced []netip.AddrPort
	for {
		p.mu.Lock()
		why, others := p.dialReasons, p.others
		p.dialReasons = 0
		p.mu.Unlock()

		before, failingBefore := kubelet.addresses, kubelet.failing
		err := kubelet.refresh(ctx, p.config.Server, why&suspectRequests != 0 || r.down)
		if !slices.Equal(before, kubelet.addresses) {
			why |= suspectKubelet
		}
		others = slices.DeleteFunc(slices.Clone(others), func(a netip.AddrPort) bool { return slices.Contains(kubelet.addresses, a) })
		if all := slices.Concat(kubelet.addresses, others); !slices.Equal(all, traced) {
			p.keepOnly(all, others)
			tracing.follow(all)
			r.connectOnce(ctx, slices.DeleteFunc(slices.Clone(others), func(a netip.AddrPort) bool { return slices.Contains(traced, a) }))
			traced = all
		}
		p.update(func(s *pathState) {
			p.nextLookup = kubelet.nextLookup()
			if s.Server, s.Unresolved = kubelet.name, kubelet.failing; err != nil {
				s.Health, s.Dials, s.DownSince = s.Health.After(err, time.Now()), nil, time.Time{}
				p.dialReasons |= why // It is kept until there is an address to dial.
			}
		})
		if err == nil {
			r.run(ctx, why, kubelet.addresses, others)
		}
		if (err == nil && (why != 0 || r.down)) || kubelet.failing != failingBefore {
			p.config.Changed()
		}

		earliest := time.Now().Add(minDialGap)
		var again <-chan time.Time
		if (err == nil && r.down) || !kubelet.failing.IsZero() {
			again = time.After(checkPeriod)
		} else if due := kubelet.nextLookup(); due.After(time.Now()) {
			again = time.After(time.Until(due))
		}
		select {
		case <-ctx.Done():
			return
		case <-p.woken:
		case <-again:
		}
		if !retry.Sleep(ctx, time.Until(earliest)) {
			return
		}
	}
}

// keepOnly forgets the addresses that are no longer the apiserver's.
func (p *Probe) keepOnly(all, others []netip.AddrPort) {
	p.update(func(s *pathState) {
		p.tallies.follow(all)
		maps.DeleteFunc(p.reached, func(address netip.AddrPort, _ bool) bool { return !slices.Contains(all, address) })
		maps.DeleteFunc(p.lastTrouble, func(o origin, _ time.Time) bool { return !slices.Contains(all, o.to) })
		s.SizeLimits = slices.DeleteFunc(s.SizeLimits, func(l facts.SizeLimit) bool { return !slices.Contains(all, l.Address) })
		s.Others = slices.DeleteFunc(s.Others, func(d facts.Dial) bool { return !slices.Contains(others, d.Address) })
	})
}
