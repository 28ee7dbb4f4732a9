package bpf

import (
	"encoding/binary"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Kind says what happened to a socket.
type Kind int

// The kinds of Event.
const (
	// ConnectHanging is sent at each retransmit of a SYN.
	ConnectHanging = Kind(tcpKindCONNECT_HANGING)
	// ConnectFailed is a connect that ended in an error, or that its caller gave up.
	ConnectFailed = Kind(tcpKindCONNECT_FAILED)
	// Connected is a connect that succeeded.
	Connected = Kind(tcpKindCONNECTED)
	// Retransmit is data tried again on an established connection after a timeout, in the tracer's network namespace.
	Retransmit = Kind(tcpKindRETRANSMIT)
)

// Event is one thing that happened to a socket.
type Event struct {
	Kind                Kind
	Source, Destination netip.AddrPort
	// Inode is the socket's, as in /proc/PID/fd. It is 0 once the socket has no file.
	Inode uint64
	// OtherNetwork is the inode of the socket's network namespace, or 0 if that is the tracer's.
	OtherNetwork uint32
	// PID, Command and Elapsed describe the connect, and are zero if it came
	// before tracing began. PID is in the tracer's pid namespace.
	PID     int
	Command string
	Elapsed time.Duration
	// Errno is 0 for a failed connect that its caller gave up.
	Errno syscall.Errno
	// Retransmits counts resent SYNs or, for Retransmit, timeouts in a row.
	Retransmits int
}

func (raw *tcpEvent) decode() Event {
	event := Event{
		Kind:         Kind(raw.Kind),
		Source:       raw.Src.addrPort(),
		Destination:  raw.Dst.addrPort(),
		Inode:        raw.Inode,
		OtherNetwork: raw.OtherNetNs,
		PID:          int(raw.Origin.Pid),
		Command:      unix.ByteSliceToString(raw.Origin.Comm[:]),
		Errno:        syscall.Errno(raw.Err),
		Retransmits:  int(raw.Retransmits),
	}
	if raw.Origin.StartNs != 0 {
		event.Elapsed = time.Duration(raw.TimeNs - raw.Origin.StartNs)
	}
	return event
}

func (e tcpEndpoint) addrPort() netip.AddrPort {
	var addr [16]byte
	for i, word := range e.Addr {
		binary.NativeEndian.PutUint32(addr[4*i:], word)
	}
	return netip.AddrPortFrom(netip.AddrFrom16(addr).Unmap(), swapToNetworkOrder(e.Port))
}

func endpointOf(target netip.AddrPort) tcpEndpoint {
	endpoint := tcpEndpoint{Port: swapToNetworkOrder(target.Port())}
	addr := target.Addr().As16()
	for i := range endpoint.Addr {
		endpoint.Addr[i] = binary.NativeEndian.Uint32(addr[4*i:])
	}
	return endpoint
}

// swapToNetworkOrder is its own inverse.
func swapToNetworkOrder(port uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, port))
}
