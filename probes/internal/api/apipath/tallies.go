package apipath

import (
	"net/netip"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// tallies count by address. They keep only the addresses that they follow, and ignore late events about any other.
type tallies []facts.Tally

func (t *tallies) follow(addresses []netip.AddrPort) {
	var next tallies
	for _, address := range addresses {
		switch known := t.of(address); {
		case next.of(address) != nil:
		case known != nil:
			next = append(next, *known)
		default:
			next = append(next, facts.Tally{Address: address})
		}
	}
	*t = next
}

func (t *tallies) of(address netip.AddrPort) *facts.Tally {
	if i := slices.IndexFunc(*t, func(tally facts.Tally) bool { return tally.Address == address }); i >= 0 {
		return &(*t)[i]
	}
	return nil
}

func (t *tallies) addDial(dial facts.Dial) {
	if tally := t.of(dial.Address); tally != nil {
		count(&tally.Agent, &tally.Latency, dial.Outcome, dial.Took)
	}
}

func (t *tallies) addEvent(event bpf.Event) {
	tally := t.of(event.Destination)
	if tally == nil {
		return
	}
	counts := &tally.Host
	if event.OtherNetwork != 0 {
		counts = &tally.Pods
	}
	switch event.Kind {
	case bpf.Connected:
		count(counts, &tally.Latency, facts.DialConnected, event.Elapsed)
	case bpf.ConnectFailed:
		count(counts, &tally.Latency, failureOf(event.Errno), event.Elapsed)
	case bpf.Retransmit:
		tally.Retransmits++
	}
}

// count takes 0 for a connect whose start was not seen.
func count(counts *facts.ConnectCounts, latency *facts.Latencies, outcome facts.DialOutcome, took time.Duration) {
	switch outcome {
	case facts.DialTimedOut:
		counts.TimedOut++
	case facts.DialRefused:
		counts.Refused++
	case facts.DialNoRoute:
		counts.NoRoute++
	default:
		counts.Connected++
	}
	if !outcome.Connects() || took == 0 {
		return
	}
	latency.Count++
	latency.Sum += took
	for i, bound := range facts.LatencyBounds {
		if took <= bound {
			latency.Within[i]++
		}
	}
}
