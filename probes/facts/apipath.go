package facts

import (
	"net/netip"
	"time"
)

// APIPath is the state of the kubelet's route to the apiserver.
type APIPath struct {
	// Health is that of finding and dialling the address.
	Health Health
	// Tracer is the health of the eBPF program.
	Tracer Health
	// Server is the HOST:PORT that the kubelet connects to.
	Server string
	// Dials has the latest fresh dial of each address of Server.
	Dials []Dial
	// Sockets are the connections to those addresses that have had trouble lately, oldest first.
	Sockets []Socket
	// Recovered is when a dial last succeeded where the one before had failed.
	Recovered time.Time
}

// Dial is the outcome of the agent's own attempt to connect.
type Dial struct {
	Address netip.AddrPort
	Outcome DialOutcome
	// Since is when the first dial in the current run with this outcome began.
	Since time.Time
}

// DialOutcome is how a dial ended.
type DialOutcome int

// The outcomes of a dial.
const (
	DialConnected DialOutcome = iota + 1
	// DialTimedOut means that no attempt had any answer.
	DialTimedOut
	// DialRejected means an error came back, such as a reset or no route.
	DialRejected
)

// Socket is one traced TCP connection in trouble.
type Socket struct {
	Process             Process
	Source, Destination netip.AddrPort
	Trouble             SocketTrouble
	// First and Last bound the trouble.
	First, Last time.Time
	Retransmits int
}

// SocketTrouble is what is wrong with a Socket.
type SocketTrouble int

// The troubles of a socket.
const (
	// ConnectHanging has resent its SYN, and has no answer yet.
	ConnectHanging SocketTrouble = iota + 1
	// ConnectFailed closed without ever being established.
	ConnectFailed
	// Retransmitting is established, and has resent data after a timeout.
	Retransmitting
)

// Process is the owner of a socket. It is zero when the owner was not found.
type Process struct {
	PID  int
	Name string
}
