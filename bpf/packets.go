package bpf

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

//go:generate go tool bpf2go -target amd64,arm64 -tags linux packets packets.c -- -Wall -Werror

// PacketTracer sees what becomes of the packets of its network namespace's connections to a Tracer's targets.
// While it is attached it runs for every packet that the machine sends, drops or frees, and otherwise it costs nothing.
// It is not safe for concurrent use.
type PacketTracer struct {
	objects packetsObjects
	links   []io.Closer
}

// Flow is what has been seen of one connection's packets.
type Flow struct {
	// WireDestination is where they were addressed after any NAT.
	WireDestination netip.AddrPort
	// Sent are those handed to a device's driver. NextHop is the last one's Ethernet destination, if it had one.
	Sent    Sighting
	NextHop net.HardwareAddr
	// Dropped are those of either direction. The other fields describe the last of them.
	Dropped Sighting
	Cause   DropCause
	// Inbound says that it came from the peer, and Untracked that it had no conntrack entry.
	Inbound, Untracked bool
}

// Sighting counts packets, and describes the last.
type Sighting struct {
	Count int
	Last  time.Time
	// Device is empty for a packet that was dropped before it had one.
	Device string
}

func loadPacketTracer(types *btf.Cache, targets *ebpf.Map) (*PacketTracer, error) {
	kernel, err := types.Kernel()
	if err != nil {
		return nil, err
	}
	causes, err := readCauses(kernel)
	if err != nil {
		return nil, err
	}
	spec, err := loadPackets()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(setNamespace(spec, "net_ns", netNamespace), spec.Variables["causes"].Set(causes)); err != nil {
		return nil, err
	}
	t := new(PacketTracer)
	options := &ebpf.CollectionOptions{Cache: types, MapReplacements: map[string]*ebpf.Map{packetsMapTargets: targets}}
	if err := spec.LoadAndAssign(&t.objects, options); err != nil {
		return nil, explain(err)
	}
	return t, nil
}

// Attach begins to trace, unless it already does.
func (t *PacketTracer) Attach() (err error) {
	if t.links != nil {
		return nil
	}
	if t.links, err = attach(t.programs()...); err != nil {
		return errors.Join(err, t.Detach())
	}
	return nil
}

// In this order, no packet is seen to leave whose answer could be dropped unseen.
func (t *PacketTracer) programs() []*ebpf.Program {
	return []*ebpf.Program{t.objects.OnDrop, t.objects.OnConsume, t.objects.OnTransmit}
}

// Detach stops tracing, and forgets the flows.
func (t *PacketTracer) Detach() error {
	err := closeAll(t.links)
	t.links = nil
	return errors.Join(err, empty(t.objects.Flows), empty(t.objects.Peers), empty(t.objects.Ignored))
}

func empty(m *ebpf.Map) error {
	for {
		key, err := m.NextKeyBytes(nil)
		if key == nil {
			return err
		}
		if err := m.Delete(key); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return err
		}
	}
}

// Flow looks up a connection. It is zero if it has sent nothing since Attach.
func (t *PacketTracer) Flow(source, destination netip.AddrPort) (Flow, error) {
	var raw packetsFlow
	if err := t.objects.Flows.Lookup(endpointOf(source), &raw); errors.Is(err, ebpf.ErrKeyNotExist) {
		return Flow{}, nil
	} else if err != nil {
		return Flow{}, fmt.Errorf("look up the flow from %s: %w", source, err)
	}
	if tcpEndpoint(raw.Peer).addrPort() != destination {
		return Flow{}, nil
	}
	flow := Flow{
		WireDestination: tcpEndpoint(raw.WirePeer).addrPort(),
		Sent:            raw.Sent.decode(),
		Dropped:         raw.Dropped.decode(),
		Cause:           DropCause(raw.Cause), Inbound: raw.Inbound != 0, Untracked: raw.Untracked != 0,
	}
	if raw.NextHop != [6]uint8{} {
		flow.NextHop = raw.NextHop[:]
	}
	return flow, nil
}

// ARPRequest is a peer's question that this host may have left unanswered. It may also be a copy that went to a packet
// capture, or be meant for another host.
type ARPRequest struct {
	Sender, Wanted netip.Addr
	Sighting
}

// ARPRequests lists those of the flows' wire destinations, since Attach.
func (t *PacketTracer) ARPRequests() (requests []ARPRequest, err error) {
	var addresses [2][4]byte
	var seen packetsSighting
	entries := t.objects.Ignored.Iterate()
	for entries.Next(&addresses, &seen) {
		requests = append(requests, ARPRequest{netip.AddrFrom4(addresses[0]), netip.AddrFrom4(addresses[1]), seen.decode()})
	}
	return requests, entries.Err()
}

func (raw packetsSighting) decode() Sighting {
	var now unix.Timespec
	if raw.Count == 0 || unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) != nil {
		return Sighting{}
	}
	age := time.Duration(now.Nano() - int64(raw.LastNs))
	return Sighting{Count: int(raw.Count), Last: time.Now().Add(-age), Device: unix.ByteSliceToString(raw.Device[:])}
}

// Close detaches and unloads the programs.
func (t *PacketTracer) Close() error { return errors.Join(closeAll(t.links), t.objects.Close()) }
