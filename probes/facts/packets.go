package facts

import (
	"net/netip"
	"time"
)

// Flow is what became of the packets of one of the host's connections, which was going unanswered.
type Flow struct {
	Source, Destination netip.AddrPort
	// Process is the owner. Agent says that it is the agent itself.
	Process Process
	Agent   bool
	Left    Departure
	Drop    Drop
}

// Departure is the last packet that was handed to a device. It is zero if none was seen.
type Departure struct {
	At        time.Time
	Interface string
	// NextHop is the route's gateway, or else the destination itself. MAC is the frame's destination, if it was Ethernet.
	NextHop netip.Addr
	MAC     string
	// Tunnel says that the interface wraps the packet in another, which is not traced.
	Tunnel bool
}

// Drop is the last packet, in either direction, that this node's kernel dropped for a harmful reason. It is zero if none was seen.
type Drop struct {
	At    time.Time
	Cause DropCause
	// Inbound says that it was an answer.
	Inbound bool
	// Interface is where it was dropped. It is empty if it had not come to one.
	Interface string
	// Way is the route out to the connection's destination, and NextHop is as in Departure.
	Way     Route
	NextHop netip.Addr
	// Conntrack is the table's limit, for DropConntrackFull.
	Conntrack int
}

// DropCause is the part of the kernel that dropped a packet.
type DropCause string

// The causes.
const (
	DropNetfilter     DropCause = "netfilter"
	DropConntrackFull DropCause = "conntrackFull"
	DropRPFilter      DropCause = "rpFilter"
	// DropRPFilterARP is rp_filter ignoring the ARP requests by which the peer would learn where to send its answers.
	DropRPFilterARP        DropCause = "rpFilterARP"
	DropNoNeighbour        DropCause = "noNeighbour"
	DropNeighbourTableFull DropCause = "neighbourTableFull"
	DropTrafficControl     DropCause = "tc"
	DropXDP                DropCause = "xdp"
	DropSocketProgram      DropCause = "socketProgram"
	DropFullQueue          DropCause = "fullQueue"
	DropIPsecPolicy        DropCause = "ipsecPolicy"
	DropBadChecksum        DropCause = "badChecksum"
)

// SizeLimit is a path that carries small packets and loses large ones without a word.
type SizeLimit struct {
	Address netip.AddrPort
	// At is when the measurement ended.
	At time.Time
	// Lifted is when a later measurement found no limit. It is zero until then.
	Lifted time.Time
	Route  Route
	// Out and In are the largest IP packets, in bytes, that pass to the address and from it. A packet of one more byte
	// is lost. Each is zero if no limit was found in that direction.
	Out, In int
}

// Found reports whether either direction has a limit.
func (l SizeLimit) Found() bool { return l.Out > 0 || l.In > 0 }
