package apipath

import (
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var start = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)

func from(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.IPv6Loopback(), port) }

func TestSockets(t *testing.T) {
	var known sockets
	add := func(seconds time.Duration, port uint16, retransmits int) []facts.Socket {
		now := start.Add(seconds * time.Second)
		known.add(bpf.Event{Kind: bpf.Retransmit, Source: from(port), Retransmits: retransmits}, facts.Process{}, now)
		return known.recent(now)
	}
	add(0, 1, 1)
	add(3, 1, 2)
	if got := add(3, 1, 2); len(got) != 1 || !got[0].First.Equal(start) {
		t.Errorf("a run of retransmits gave %+v", got)
	}
	if got := add(60, 1, 1); got[0].First.Sub(start) != time.Minute {
		t.Errorf("a new run gave %+v", got)
	}
	if got := add(600, 3, 1); len(got) != 1 || got[0].Source != from(3) {
		t.Errorf("old trouble is still in %+v", got)
	}
	for port := range uint16(1000) {
		add(600, port, 1)
	}
	if len(known.all) != maxSockets || known.evicted != 1000-maxSockets {
		t.Errorf("a flood left %d sockets, and evicted %d", len(known.all), known.evicted)
	}
}

func TestConnects(t *testing.T) {
	var known connects
	add := func(at time.Duration, event bpf.Event) []facts.Connect {
		known.add(facts.Connect{}, event, start.Add(at))
		return known.recent(start.Add(at))
	}
	add(time.Second, bpf.Event{Kind: bpf.ConnectHanging, Source: from(1), Retransmits: 1, Elapsed: time.Second})
	for port := range uint16(500) {
		add(time.Second, bpf.Event{Kind: bpf.Connected, Source: from(1000 + port), Elapsed: time.Millisecond})
	}
	add(time.Second, bpf.Event{Kind: bpf.ConnectFailed, Source: from(2), Errno: syscall.ECONNREFUSED, Elapsed: time.Millisecond})
	got := add(3*time.Second, bpf.Event{Kind: bpf.ConnectFailed, Source: from(1), Retransmits: 2, Elapsed: 3 * time.Second})
	if len(got) != 3 || got[1].Count != 500 || got[1].Outcome != facts.DialConnected || got[2].Outcome != facts.DialRefused ||
		got[0] != (facts.Connect{Source: from(1), Outcome: facts.DialTimedOut, Count: 1, Began: start, Last: start.Add(3 * time.Second), Retransmits: 2}) {
		t.Errorf("got %+v", got)
	}

	// One that began before the tracer has no elapsed time.
	add(200*time.Second, bpf.Event{Kind: bpf.ConnectHanging, Source: from(3), Retransmits: 4})
	for port := range uint16(2 * maxConnects) {
		add(201*time.Second, bpf.Event{Kind: bpf.Connected, Source: from(1000 + port), Retransmits: 1, Elapsed: time.Second})
	}
	got = add(232*time.Second, bpf.Event{Kind: bpf.Connected, Source: from(3)})
	if first := got[0]; len(got) != maxConnects || first.Last.Sub(first.Began) != 32*time.Second || first.Retransmits != 4 {
		t.Errorf("a flood left %d, the first %+v", len(got), first)
	}
	if known.evicted != maxConnects+1 {
		t.Errorf("it evicted %d", known.evicted)
	}
}
