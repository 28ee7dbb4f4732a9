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

const (
	// A connection has stalled after so many timeouts in a row, which take under 2 s on a LAN.
	stalledAfter = 3
	// hangingAfter is longer than one resent SYN takes.
	hangingAfter = 1500 * time.Millisecond
)

// tracing feeds the tracer's events to a Probe. With no tracer, its methods do nothing.
type tracing struct {
	probe   *Probe
	tracer  *bpf.Tracer
	reading sync.WaitGroup
}

func (p *Probe) startTracing() *tracing {
	if p.config.NoTracer {
		return &tracing{probe: p}
	}
	tracer, err := bpf.Open()
	t := &tracing{probe: p, tracer: tracer}
	t.record(err)
	if err != nil {
		return t
	}
	p.update(func(*pathState) { p.tracer = tracer })
	if packets, err := tracer.Packets(); err == nil {
		p.lookout.use(packets)
	} else {
		p.log.Info("cannot tell where packets are dropped", zap.Error(err))
	}
	t.reading.Go(t.read)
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
		if !who.Isolated && event.Kind != bpf.Connected {
			t.probe.lookout.doubt(facts.Flow{Source: event.Source, Destination: event.Destination, Process: who.Process, Agent: !wanted})
		}
		if !wanted {
			continue
		}
		trouble, isNew := t.probe.note(who, event, now)
		if trouble && !who.Isolated {
			t.probe.lookout.begin(isNew, now)
		}
	}
}

// note records an event. It reports whether that shows more than one lost packet, and whether such trouble is new.
func (p *Probe) note(who facts.Connect, event bpf.Event, now time.Time) (trouble, isNew bool) {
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
		return false, false
	}
	if now.Sub(p.lastNews) >= minNewsGap {
		p.lastNews = now
		p.config.Changed()
	}
	switch {
	case who.Isolated || !slices.ContainsFunc(p.state.Dials, func(d facts.Dial) bool { return d.Address == event.Destination }):
		p.raise(suspectOthers)
	case event.Kind == bpf.Retransmit && event.Retransmits >= stalledAfter:
		p.raise(suspectKubelet | suspectFlows | suspectSizes)
	case event.Kind != bpf.Retransmit && event.Retransmits > 0 && event.Elapsed >= hangingAfter:
		p.raise(suspectKubelet | suspectFlows)
	default:
		p.raise(suspectKubelet)
	}
	if event.Retransmits <= 1 && event.Kind != bpf.ConnectFailed {
		return false, false
	}
	from := origin{who.Isolated, event.Destination}
	if isNew = now.Sub(p.lastTrouble[from]) > quietPeriod; isNew {
		p.raise(suspectOthers | suspectNew)
	}
	p.lastTrouble[from] = now
	return true, isNew
}

func (t *tracing) follow(addresses []netip.AddrPort) {
	if t.tracer != nil {
		t.record(t.tracer.SetTargets(addresses))
	}
}

// countLosses needs p.mu. It makes no system call.
func (p *Probe) countLosses() {
	if p.tracer == nil {
		return
	}
	lost := &p.state.Lost
	if drops, err := p.tracer.Drops(); err == nil && drops != (bpf.Drops{Events: lost.Events, Origins: lost.Origins}) {
		lost.Events, lost.Origins = drops.Events, drops.Origins
		p.log.Warn("the tracer has dropped data", zap.Uint64("events", drops.Events), zap.Uint64("origins", drops.Origins))
	}
}

func (t *tracing) stop() {
	if t.tracer == nil {
		return
	}
	t.probe.update(func(*pathState) { t.probe.tracer = nil })
	t.probe.lookout.use(nil)
	if err := t.tracer.Close(); err != nil {
		t.probe.log.Warn("cannot detach the tracer", zap.Error(err))
	}
	t.reading.Wait()
}
