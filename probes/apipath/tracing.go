package apipath

import (
	"errors"
	"net/netip"
	"os"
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
	tracer, err := bpf.Open()
	t := &tracing{probe: p, tracer: tracer}
	t.record(err)
	if err == nil {
		t.reading.Go(t.read)
	}
	return t
}

func (t *tracing) record(err error) {
	t.probe.update(func(s *facts.APIPath) { s.Tracer = s.Tracer.After(err, time.Now()) })
}

func (t *tracing) read() {
	owners := ownerCache{procDir: t.probe.config.ProcDir}
	self := os.Getpid()
	for {
		event, err := t.tracer.Read()
		if err != nil {
			if !errors.Is(err, os.ErrClosed) {
				t.record(err)
			}
			return
		}
		process := facts.Process{PID: event.PID, Name: event.Command}
		if process.Name == "" {
			process = owners.find(event.Inode, time.Now())
		}
		// Our own dials would otherwise set off more dials, and confirm themselves.
		if process.PID == self {
			continue
		}
		t.probe.mu.Lock()
		t.probe.sockets.add(event, process, time.Now())
		t.probe.mu.Unlock()
		if event.Kind != bpf.ConnectLate {
			t.probe.Suspect()
		}
	}
}

func (t *tracing) follow(addresses []netip.AddrPort) {
	if t.tracer != nil {
		t.record(t.tracer.SetTargets(addresses))
	}
}

func (t *tracing) logDrops() {
	if t.tracer == nil {
		return
	}
	if drops, err := t.tracer.Drops(); err == nil && drops != t.drops {
		t.drops = drops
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
