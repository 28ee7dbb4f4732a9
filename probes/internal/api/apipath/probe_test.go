package apipath

import (
	"context"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestTheProbeRestsUntilThereIsNews(t *testing.T) {
	t.Parallel()
	first, _ := serve(t, time.Now(), status(http.StatusOK))
	second, _ := serve(t, time.Now(), status(http.StatusOK))
	var server atomic.Pointer[netip.AddrPort]
	var lookups atomic.Int32
	server.Store(&first)
	news := make(chan struct{}, 16)
	p := newProbe(Config{
		Server:  func() (string, error) { lookups.Add(1); return server.Load().String(), nil },
		Trust:   func() *Trust { return nil },
		Changed: func() { news <- struct{}{} }, NoTracer: true,
	}, zap.NewNop())
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { p.Run(ctx) })
	dialled := func() facts.Dial { <-news; return p.current(time.Now()).Dials[0] }

	began := dialled()
	p.follow(first.String(), facts.APIServers{}, time.Now().Add(time.Hour))
	select {
	case <-news:
		t.Error("there was news at rest")
	case <-time.After(checkPeriod + time.Second):
	}
	if got := lookups.Load(); got != 1 {
		t.Errorf("it ran %d times at rest", got)
	}

	p.note(facts.Connect{}, bpf.Event{Kind: bpf.Retransmit, Destination: first, Retransmits: 1}, time.Now())
	if len(news) == 0 {
		t.Error("a retransmit was no news")
	}
	<-news
	if again := dialled(); !again.At.After(began.At) {
		t.Errorf("after a retransmit, got %+v", again)
	}

	server.Store(&second)
	p.follow(second.String(), facts.APIServers{}, time.Now())
	if got := dialled(); got.Address != second {
		t.Errorf("after the kubelet was given %s, got %+v", second, got)
	}
}
