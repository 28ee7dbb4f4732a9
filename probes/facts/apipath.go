package facts

import (
	"net/netip"
	"time"
)

// APIPath is the state of this node's routes to the apiserver.
type APIPath struct {
	// Server is the HOST:PORT that the kubelet connects to.
	Server string
	// KubeletPID identifies the kubelet's sockets. It is 0 while no kubelet runs.
	KubeletPID int
	// KubeletReplaced is the time of the last snapshot before a new kubelet process took over. It is zero if none has.
	KubeletReplaced time.Time
	// Unresolved is when the name in Server began to fail to resolve. It is zero while it resolves.
	Unresolved time.Time
	// Dials has the latest dial of each address of Server, and Others that of the Service IP and of each endpoint.
	Dials, Others []Dial
	// DownSince is the start of the current outage: an unbroken run of dials in which no address of Server connected.
	// Recovered is when the last outage ended.
	DownSince, Recovered time.Time
	// WentDown is when the last outage began, and LastDown has its last dials.
	WentDown time.Time
	LastDown []Dial
	// Requested is the start of the latest dials that were made because the kubelet logged a failure.
	Requested time.Time
	// Samples has the recent flow samples of Server's addresses. One is taken when the host's traffic fails but the agent's dial succeeds.
	Samples []FlowSample
	// SizeLimits has the latest that was found lately for each of Server's addresses.
	SizeLimits []SizeLimit
	// TracesPackets says that the kernel can be asked for Flows: the tracer works, and the kernel gives reasons for its drops.
	TracesPackets bool
	// Flows are the recent ones to any of the apiserver's addresses. Packets are traced only for a few seconds at a time.
	Flows []Flow
	// Connects are the recent connects to any of those addresses, except for the agent's own.
	Connects []Connect
	// Sockets are the host's established connections to them that have retransmitted lately, oldest first.
	Sockets []Socket
	// Tallies has one element for each address that is watched now.
	Tallies []Tally
	Lost    PathLosses
}

// Tally counts what has happened at one address, since the agent learned of it.
type Tally struct {
	Address netip.AddrPort
	// Host and Pods count the traced connects. Agent counts the agent's own dials.
	Host, Pods, Agent ConnectCounts
	// Latency is that of the connects that succeeded, where their start was seen.
	Latency Latencies
	// Retransmits counts the timeouts on the host's established connections.
	Retransmits uint64
}

// ConnectCounts counts connects by how they ended.
type ConnectCounts struct {
	Connected, TimedOut, Refused, NoRoute uint64
}

// LatencyBounds are the histogram's buckets. The last three separate the connects that took one, two and three resent SYNs.
var LatencyBounds = [...]time.Duration{
	time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond, 100 * time.Millisecond, 500 * time.Millisecond,
	2 * time.Second, 4 * time.Second, 8 * time.Second,
}

// Latencies is a histogram.
type Latencies struct {
	// Within counts those that took at most each of LatencyBounds.
	Within [len(LatencyBounds)]uint64
	Count  uint64
	Sum    time.Duration
}

// PathLosses counts the data that was dropped for lack of room.
type PathLosses struct {
	// Events did not fit the tracer's ring buffer, and Origins are connects whose process it could not record.
	Events, Origins uint64
	// Records are Connects and Sockets that were forgotten early.
	Records uint64
}

// Dial is the outcome of the agent's own attempt to reach an address.
type Dial struct {
	Address netip.AddrPort
	Outcome DialOutcome
	// At is when it began.
	At time.Time
	// Took is how long it waited for the connect.
	Took time.Duration
	// Reached says that the host has connected to the address at some time since the agent started.
	Reached bool
	Route   Route
	// Certificate is set for DialUntrusted.
	Certificate ServerCertificate
}

// FlowSample is a number of connects that the agent made at once, each from its own port.
type FlowSample struct {
	Address netip.AddrPort
	At      time.Time
	// Lost counts those that had no answer.
	Tried, Lost int
}

// DialOutcome is how a dial or a connect ended.
type DialOutcome int

// The outcomes. Those after DialNoRoute describe the anonymous requests for /version and /readyz that follow a successful connect.
const (
	DialConnected DialOutcome = iota + 1
	// DialTimedOut means that no attempt had any answer.
	DialTimedOut
	DialRefused
	DialNoRoute
	// DialStalled had no answer in time, and DialDropped was closed without one.
	DialStalled
	DialDropped
	// DialFailing had a status of 500 or more, and DialThrottled one of 429.
	DialFailing
	DialThrottled
	// DialUntrusted met a certificate that the kubelet would reject.
	DialUntrusted
	// DialNoEtcd met an apiserver that gives its version, and says that its check of etcd fails.
	DialNoEtcd
)

// Connects reports whether there was a TCP connection.
func (o DialOutcome) Connects() bool { return o == DialConnected || o > DialNoRoute }

// Route is the kernel's choice for an address. It is zero if there is none.
type Route struct {
	Source    netip.Addr
	Interface string
	// Gateway is zero for an address on the link.
	Gateway netip.Addr
	// MTU is the interface's.
	MTU int
}

// ServerCertificate is one that failed verification.
type ServerCertificate struct {
	// OutOfDate says that it fails only by this node's clock.
	OutOfDate           bool
	NotBefore, NotAfter time.Time
	// ClockAhead is how far this node's clock is ahead of the server's. ClockKnown says that the server gave its time.
	ClockAhead time.Duration
	ClockKnown bool
}

// Connect is one traced connect that was not answered at once. Connects that were answered at once are
// merged into one Connect if the same program made them within a second, and they ended the same way.
type Connect struct {
	// Process is the one that made the latest of them.
	Process Process
	// Isolated says that it came from a network namespace other than the host's. PodDirUID is then its pod's, if it has one.
	Isolated    bool
	PodDirUID   string
	Source      netip.AddrPort
	Destination netip.AddrPort
	// Outcome is zero while it waits, and DialTimedOut also if its caller gave up.
	Outcome DialOutcome
	Count   int
	// Began is when the first of the merged connects began, and Last is the latest event of any.
	Began, Last time.Time
	// Retransmits counts resent SYNs. A connect that has any is not merged, so its Count is 1.
	Retransmits int
}

// Socket is an established connection that has resent data after a timeout.
type Socket struct {
	Process             Process
	Source, Destination netip.AddrPort
	// First and Last bound the latest run of timeouts, and Retransmits counts them.
	First, Last time.Time
	Retransmits int
}

// Process is the owner of a socket. It is zero when the owner was not found.
type Process struct {
	PID  int
	Name string
}
