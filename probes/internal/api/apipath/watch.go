package apipath

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/retry"
)

// watchSizesGap spaces out a Watch's measurements of packet sizes.
const watchSizesGap = 10 * time.Second

// A Watch traces the connections to one server, and their packets. It needs no kubelet.
// It connects only to measure which sizes of packet pass, and only after another process has connected.
type Watch struct {
	tracer *bpf.Tracer
	// packets is nil if they cannot be traced.
	packets *bpf.PacketTracer
	server  server
}

// WatchHandler takes what a Watch sees. Its methods are called one at a time, and an error ends the Watch.
// A Flow is empty of packets if none was seen.
type WatchHandler interface {
	// Connect is called at every resent SYN, and at the end of every connect.
	Connect(facts.Connect, facts.Flow) error
	// Timeout is called at every timeout of an established connection.
	Timeout(facts.Socket, facts.Flow) error
	SizeLimit(facts.SizeLimit) error
}

// NewWatch starts to trace HOST:PORT. The caller must call Run, which ends the tracing.
func NewWatch(ctx context.Context, address string) (*Watch, error) {
	addresses, err := resolve(ctx, address)
	if err != nil {
		return nil, fmt.Errorf("cannot resolve %s: %w", address, err)
	}
	tracer, err := bpf.Open()
	if err != nil {
		return nil, err
	}
	w := &Watch{tracer: tracer, server: server{name: address, addresses: addresses, resolved: time.Now()}}
	if w.packets, err = tracer.Packets(); err == nil {
		err = w.packets.Attach()
	} else if errors.Is(err, bpf.ErrNoDropReasons) {
		err = nil
	}
	if err := errors.Join(err, tracer.SetTargets(addresses)); err != nil {
		return nil, errors.Join(err, tracer.Close())
	}
	return w, nil
}

// Addresses returns those that the server resolved to at the start. It must be called before Run.
func (w *Watch) Addresses() []netip.AddrPort { return w.server.addresses }

// TracesPackets reports whether the kernel gives reasons for its drops.
func (w *Watch) TracesPackets() bool { return w.packets != nil }

// Run blocks until ctx ends or the handler fails. It returns how many events were lost.
func (w *Watch) Run(ctx context.Context, procDir string, handler WatchHandler) (lost uint64, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	serverName, _, _ := net.SplitHostPort(w.server.name)
	events, limits, suspects := make(chan bpf.Event), make(chan facts.SizeLimit), make(chan netip.AddrPort, 1)
	var running sync.WaitGroup
	var readErr error
	running.Go(func() {
		defer cancel()
		readErr = w.read(ctx, events)
	})
	running.Go(func() { measureEach(ctx, serverName, suspects, limits) })

	seen := watched{packets: w.packets, handler: handler, owners: ownerCache{procDir: procDir}, suspects: suspects}
	lookups := time.NewTicker(resolvePeriod)
	defer lookups.Stop()
	for err == nil && ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case event := <-events:
			err = seen.add(event, time.Now())
		case limit := <-limits:
			err = handler.SizeLimit(limit)
		case <-lookups.C:
			// The last addresses are kept while the name does not resolve.
			_ = w.server.refresh(ctx, func() (string, error) { return w.server.name, nil }, true)
			err = w.tracer.SetTargets(w.server.addresses)
		}
	}
	cancel()
	drops, dropsErr := w.tracer.Drops()
	err = errors.Join(err, dropsErr, w.tracer.Close())
	running.Wait()
	return drops.Events, errors.Join(err, readErr)
}

func (w *Watch) read(ctx context.Context, events chan<- bpf.Event) error {
	for {
		event, err := w.tracer.Read()
		if errors.Is(err, os.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		select {
		case events <- event:
		case <-ctx.Done():
			return nil
		}
	}
}

// measureEach blocks until ctx ends.
func measureEach(ctx context.Context, serverName string, suspects <-chan netip.AddrPort, limits chan<- facts.SizeLimit) {
	for ok := true; ok; ok = retry.Sleep(ctx, watchSizesGap) {
		var limit facts.SizeLimit
		select {
		case address := <-suspects:
			limit, _ = findSizeLimit(ctx, address, serverName)
		case <-ctx.Done():
		}
		if limit.Found() {
			select {
			case limits <- limit:
			case <-ctx.Done():
			}
		}
	}
}

// watched turns the tracer's events into the calls of a WatchHandler.
type watched struct {
	packets  *bpf.PacketTracer
	handler  WatchHandler
	suspects chan<- netip.AddrPort
	owners   ownerCache
	connects connects
	sockets  sockets
}

func (w *watched) add(event bpf.Event, now time.Time) (err error) {
	who := w.owners.originOf(event, now)
	if who.Process.PID == os.Getpid() {
		return nil
	}
	flow := facts.Flow{Source: event.Source, Destination: event.Destination, Process: who.Process}
	if w.packets != nil && !who.Isolated && event.Retransmits > 0 {
		if flow, err = newFlowReader(w.packets).read(flow); err != nil {
			return err
		}
	}
	// An answer that is too large to arrive gives this end no timeout, so any connection may be the one that hangs.
	if !who.Isolated && (event.Kind == bpf.Connected || event.Kind == bpf.Retransmit) {
		select {
		case w.suspects <- event.Destination:
		default: // One is already due.
		}
	}
	if event.Kind == bpf.Retransmit {
		return w.handler.Timeout(w.sockets.add(event, who.Process, now), flow)
	}
	w.connects.recent(now)
	return w.handler.Connect(w.connects.add(who, event, now), flow)
}
