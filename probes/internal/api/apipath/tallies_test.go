package apipath

import (
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestTallies(t *testing.T) {
	address := from(6443)
	var counted tallies
	counted.follow([]netip.AddrPort{address, address})
	for _, event := range []bpf.Event{
		{Kind: bpf.Connected, Elapsed: time.Millisecond},
		{Kind: bpf.ConnectHanging, Elapsed: time.Second, Retransmits: 1},
		{Kind: bpf.Connected, Elapsed: 1001 * time.Millisecond, Retransmits: 1},
		{Kind: bpf.Connected}, // It began before the tracer.
		{Kind: bpf.ConnectFailed, Elapsed: 30 * time.Second},
		{Kind: bpf.ConnectFailed, Errno: syscall.ECONNREFUSED, OtherNetwork: 7},
		{Kind: bpf.Retransmit},
	} {
		event.Destination = address
		counted.addEvent(event)
	}
	counted.addDial(facts.Dial{Address: address, Outcome: facts.DialNoRoute, Took: time.Millisecond})
	counted.addDial(facts.Dial{Address: address, Outcome: facts.DialThrottled, Took: 9 * time.Second})

	want := facts.Tally{
		Address: address, Retransmits: 1,
		Host: facts.ConnectCounts{Connected: 3, TimedOut: 1}, Pods: facts.ConnectCounts{Refused: 1}, Agent: facts.ConnectCounts{Connected: 1, NoRoute: 1},
		Latency: facts.Latencies{Within: [...]uint64{1, 1, 1, 1, 1, 2, 2, 2}, Count: 3, Sum: 10002 * time.Millisecond},
	}
	if !slices.Equal(counted, tallies{want}) {
		t.Fatalf("got %+v", counted)
	}

	for port := range uint16(1000) {
		counted.follow([]netip.AddrPort{from(port + 1), address})
		counted.addEvent(bpf.Event{Kind: bpf.Connected, Destination: from(port)})
	}
	if !slices.Equal(counted, tallies{{Address: from(1000)}, want}) {
		t.Errorf("addresses that came and went left %+v", counted)
	}
}
