package apipath

import (
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var start = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)

func TestSockets(t *testing.T) {
	var known sockets
	add := func(seconds time.Duration, port uint16, kind bpf.Kind, retransmits int) []facts.Socket {
		now := start.Add(seconds * time.Second)
		source := netip.AddrPortFrom(netip.IPv6Loopback(), port)
		known.add(bpf.Event{Kind: kind, Source: source, Retransmits: retransmits, Elapsed: time.Second}, facts.Process{}, now)
		return known.recent(now)
	}
	add(0, 1, bpf.Retransmit, 1)
	if got := add(3, 1, bpf.Retransmit, 2); len(got) != 1 || !got[0].First.Equal(start) || got[0].Trouble != facts.Retransmitting {
		t.Errorf("a run of retransmits gave %+v", got)
	}
	if got := add(60, 1, bpf.Retransmit, 1); got[0].First.Sub(start) != time.Minute {
		t.Errorf("a new run gave %+v", got)
	}
	if got := add(61, 2, bpf.ConnectHanging, 1); len(got) != 2 || got[1].First.Sub(start) != time.Minute || got[1].Trouble != facts.ConnectHanging {
		t.Errorf("a hanging connect gave %+v", got)
	}
	if got := add(62, 2, bpf.ConnectLate, 1); len(got) != 1 {
		t.Errorf("a connect that succeeded is still in %+v", got)
	}
	if got := add(600, 3, bpf.ConnectFailed, 0); len(got) != 1 || got[0].Trouble != facts.ConnectFailed {
		t.Errorf("old trouble is still in %+v", got)
	}
	for port := range uint16(1000) {
		add(600, port, bpf.ConnectFailed, 0)
	}
	if len(known) != maxSockets {
		t.Errorf("a flood left %d sockets", len(known))
	}
}

func TestDialsAndOwners(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	open := netip.MustParseAddrPort(listener.Addr().String())
	closed := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), open.Port())
	if got := dialAll(t.Context(), []netip.AddrPort{open, closed}); got[0].Outcome != facts.DialConnected || got[1].Outcome != facts.DialRejected {
		t.Errorf("got %+v", got)
	}

	var stat unix.Stat_t
	raw, err := listener.SyscallConn()
	if err != nil || raw.Control(func(fd uintptr) { err = unix.Fstat(int(fd), &stat) }) != nil || err != nil {
		t.Fatal("cannot stat the socket:", err)
	}
	owners := ownerCache{procDir: "/proc"}
	if got, want := owners.find(stat.Ino, start), (facts.Process{PID: os.Getpid(), Name: "apipath.test"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
