package api

import (
	"net/netip"
	"time"
)

// WatchLine is one line of nodesleuth check --watch. Exactly one field is set.
type WatchLine struct {
	Watching []netip.AddrPort `json:"watching,omitempty"`
	Hang     *Hang            `json:"hang,omitempty"`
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
}

// WatchSummary ends a watch.
type WatchSummary struct {
	// Callers has those with the most hung connects first.
	Callers []*Caller `json:"callers"`
	// Lost counts the events that came too fast.
	Lost uint64 `json:"lost"`
}

// Caller is one program's connects to one address.
type Caller struct {
	Process        string         `json:"process"`
	Destination    netip.AddrPort `json:"destination"`
	Connects       int            `json:"connects"`
	Hung           int            `json:"hung"`
	Rejected       int            `json:"rejected"`
	LongestSeconds float64        `json:"longestSeconds"`
}
