package apipath

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// tracing feeds the tracer's events to a Probe. With no tracer, its methods do nothing.
type tracing struct {
	probe   *Probe
	tracer  *bpf.Tracer
	reading sync.WaitGroup
	drops   bpf.Drops
}

func (p *Probe) startTracing() *tracing {
	if p.config.NoTracer {
		return &tracing{probe: p}
	}
	tracer, err := bpf.Open()
	t := &tracing{probe: p, tracer: tracer}
	t.record(err)
	if err == nil {
		t.reading.Go(t.read)
	}
	return t
}

func (t *tracing) record(err error) {
	t.probe.update(func(s *pathState) { s.Tracer = s.Tracer.After(err, time.Now()) })
}

func (t *tracing) read() {
	owners, pods := ownerCache{procDir: t.probe.config.ProcDir}, podCache{procDir: t.probe.config.ProcDir}
	self := os.Getpid()
	for {
		event, err := t.tracer.Read()
		if err != nil {
			if !errors.Is(err, os.ErrClosed) {
				t.record(err)
			}
			return
		}
		now := time.Now()
		who := owners.originOf(event, now)
		// Our own dials would otherwise set off more dials, and confirm themselves.
		wanted := who.Process.PID != self
		if who.Isolated {
			who.PodDirUID, wanted = pods.find(event.OtherNetwork, event.PID, now)
		}
		if wanted {
			t.probe.note(who, event, now)
		}
	}
}

func (p *Probe) note(who facts.Connect, event bpf.Event, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tallies.addEvent(event)
	switch {
	case event.Kind == bpf.Retransmit:
		p.sockets.add(event, who.Process, now)
	case who.Isolated:
		p.podConnects.add(who, event, now)
	default:
		p.hostConnects.add(who, event, now)
	}
	if event.Kind == bpf.Connected {
		p.reached[event.Destination] = p.reached[event.Destination] || !who.Isolated
		return
	}
	if !who.Isolated && slices.ContainsFunc(p.state.Dials, func(d facts.Dial) bool { return d.Address == event.Destination }) {
		p.raise(suspectKubelet)
	} else {
		p.raise(suspectOthers)
	}
	// One lost packet is no trouble.
	if event.Retransmits > 1 || event.Kind == bpf.ConnectFailed {
		from := origin{who.Isolated, event.Destination}
		if now.Sub(p.lastTrouble[from]) > quietPeriod {
			p.raise(suspectOthers | suspectNew)
		}
		p.lastTrouble[from] = now
	}
}

func (t *tracing) follow(addresses []netip.AddrPort) {
	if t.tracer != nil {
		t.record(t.tracer.SetTargets(addresses))
	}
}

func (t *tracing) noteDrops() {
	if t.tracer == nil {
		return
	}
	if drops, err := t.tracer.Drops(); err == nil && drops != t.drops {
		t.drops = drops
		t.probe.update(func(s *pathState) { s.Lost.Events, s.Lost.Origins = drops.Events, drops.Origins })
		t.probe.log.Warn("the tracer has dropped data", zap.Uint64("events", drops.Events), zap.Uint64("origins", drops.Origins))
	}
}

func (t *tracing) stop() {
	if t.tracer == nil {
		return
	}
	if err := t.tracer.Close(); err != nil {
		t.probe.log.Warn("cannot detach the tracer", zap.Error(err))
	}
	t.reading.Wait()
}
