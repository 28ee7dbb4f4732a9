package api

import (
	"net/netip"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// WatchLine is one line of nodesleuth check --watch. Exactly one field is set.
type WatchLine struct {
	Watching []netip.AddrPort `json:"watching,omitempty"`
	Hang     *Hang            `json:"hang,omitempty"`
	Stall    *Stall           `json:"stall,omitempty"`
	PathMTU  *PathMTU         `json:"pathMTU,omitempty"`
	Summary  *WatchSummary    `json:"summary,omitempty"`
}

// Hang is given once when a connect has waited too long, and once more when it ends.
type Hang struct {
	Time        time.Time      `json:"time"`
	Process     string         `json:"process"`
	PID         int            `json:"pid"`
	Source      netip.AddrPort `json:"source"`
	Destination netip.AddrPort `json:"destination"`
	// Interface is empty if there is no route, or the connect came from another network namespace.
	Interface   string     `json:"interface,omitempty"`
	Gateway     netip.Addr `json:"gateway,omitzero"`
	Isolated    bool       `json:"otherNamespace,omitempty"`
	Seconds     float64    `json:"seconds"`
	Retransmits int        `json:"retransmits"`
	Outcome     string     `json:"outcome"`
	// Packets is nil for a connect from another network namespace, and for one that has had its answer.
	Packets *Packets `json:"packets,omitempty"`
}

// Stall is given once when an established connection has had no answer for too long.
type Stall struct {
	Time        time.Time      `json:"time"`
	Process     string         `json:"process"`
	PID         int            `json:"pid"`
	Source      netip.AddrPort `json:"source"`
	Destination netip.AddrPort `json:"destination"`
	Seconds     float64        `json:"seconds"`
	Retransmits int            `json:"retransmits"`
	Packets     *Packets       `json:"packets"`
}

// Packets says where a connection's packets die.
type Packets struct {
	// Fate is "dropped" if that is on this host, "left" or "unknown".
	Fate string `json:"fate"`
	// Cause is what dropped them, and Inbound says that those were the answers.
	Cause   facts.DropCause `json:"cause,omitempty"`
	Inbound bool            `json:"inbound,omitempty"`
	// Interface is where they were dropped, or by which they left for NextHop.
	Interface string     `json:"interface,omitempty"`
	NextHop   netip.Addr `json:"nextHop,omitzero"`
	Message   string     `json:"message"`
}

// PathMTU is given when a path is first found to lose large packets, and when its limit changes.
type PathMTU struct {
	Time        time.Time      `json:"time"`
	Destination netip.AddrPort `json:"destination"`
	// LargestOut and LargestIn are the largest packets that pass, in bytes. Each is left out if that direction has no limit.
	LargestOut int    `json:"largestOut,omitempty"`
	LargestIn  int    `json:"largestIn,omitempty"`
	Interface  string `json:"interface"`
	MTU        int    `json:"mtu"`
	Message    string `json:"message"`
}

// WatchSummary ends a watch.
type WatchSummary struct {
	// Callers has those with the most hung connects first.
	Callers []*Caller `json:"callers"`
	// Lost counts the events that came too fast.
	Lost uint64 `json:"lost"`
	// Next has the step for each cause that was seen.
	Next []string `json:"next,omitempty"`
}

// Caller is one program's connects to one address.
type Caller struct {
	Process     string         `json:"process"`
	Destination netip.AddrPort `json:"destination"`
	Connects    int            `json:"connects"`
	Hung        int            `json:"hung"`
	Rejected    int            `json:"rejected"`
	// Stalled counts established connections.
	Stalled        int     `json:"stalled"`
	LongestSeconds float64 `json:"longestSeconds"`
}
