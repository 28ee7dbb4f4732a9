package apipath

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// A Watch traces the connects to one server, and makes none. It needs no kubelet.
type Watch struct {
	tracer *bpf.Tracer
	server server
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
	if err := tracer.SetTargets(addresses); err != nil {
		return nil, errors.Join(err, tracer.Close())
	}
	return &Watch{tracer: tracer, server: server{name: address, addresses: addresses, resolved: time.Now()}}, nil
}

// Addresses returns those that the server resolved to at the start. It must be called before Run.
func (w *Watch) Addresses() []netip.AddrPort { return w.server.addresses }

// Run calls each at every resent SYN, and at the end of every connect, until ctx ends or each fails.
// It returns how many events were lost.
func (w *Watch) Run(ctx context.Context, procDir string, each func(facts.Connect) error) (lost uint64, err error) {
	ctx, cancel := context.WithCancel(ctx)
	var reading sync.WaitGroup
	var readErr error
	reading.Go(func() {
		defer cancel()
		readErr = w.read(procDir, each)
	})
	for err == nil && ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(resolvePeriod):
			// The last addresses are kept while the name does not resolve.
			_ = w.server.refresh(ctx, func() (string, error) { return w.server.name, nil }, true)
			err = w.tracer.SetTargets(w.server.addresses)
		}
	}
	drops, dropsErr := w.tracer.Drops()
	err = errors.Join(err, dropsErr, w.tracer.Close())
	reading.Wait()
	return drops.Events, errors.Join(err, readErr)
}

func (w *Watch) read(procDir string, each func(facts.Connect) error) error {
	owners := ownerCache{procDir: procDir}
	var recent connects
	for {
		event, err := w.tracer.Read()
		if errors.Is(err, os.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		if event.Kind == bpf.Retransmit {
			continue
		}
		now := time.Now()
		recent.recent(now)
		if err := each(recent.add(owners.originOf(event, now), event, now)); err != nil {
			return err
		}
	}
}
