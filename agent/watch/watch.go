// Package watch follows every connect to one address, for nodesleuth check --watch.
package watch

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Connects calls emit for each line until ctx ends, and returns how many connects hung. apiserver is a URL or HOST:PORT.
func Connects(ctx context.Context, hostRoot, apiserver string, emit func(api.WatchLine) error) (hung int, err error) {
	address, err := probes.ParseServer(apiserver)
	if err != nil {
		return 0, fmt.Errorf("--apiserver %s: %w", apiserver, err)
	}
	watch, err := probes.WatchConnects(ctx, address)
	if err != nil {
		return 0, err
	}
	// Only Run releases the watch. A failure to write shows again at the next line.
	_ = emit(api.WatchLine{Watching: watch.Addresses()})
	counts := tally{callers: []*api.Caller{}, hanging: map[[2]netip.AddrPort]bool{}}
	lost, err := watch.Run(ctx, filepath.Join(hostRoot, "proc"), func(c facts.Connect) error {
		if !counts.add(c) {
			return nil
		}
		return emit(api.WatchLine{Hang: newHang(c)})
	})
	slices.SortStableFunc(counts.callers, func(a, b *api.Caller) int { return b.Hung - a.Hung })
	for _, caller := range counts.callers {
		hung += caller.Hung
	}
	return hung, cmp.Or(err, emit(api.WatchLine{Summary: &api.WatchSummary{Callers: counts.callers, Lost: lost}}))
}

// tally counts the connects of a watch.
type tally struct {
	callers []*api.Caller
	// hanging has the source and destination of each connect that has been reported and has not ended.
	hanging map[[2]netip.AddrPort]bool
}

// add reports whether the connect has just begun to hang, or has hung and just ended.
func (t *tally) add(c facts.Connect) bool {
	i := slices.IndexFunc(t.callers, func(known *api.Caller) bool {
		return known.Process == c.Process.Name && known.Destination == c.Destination
	})
	if i < 0 {
		i, t.callers = len(t.callers), append(t.callers, &api.Caller{Process: c.Process.Name, Destination: c.Destination})
	}
	hung, rejected, took := diagnose.JudgeConnect(c)
	caller, socket, ended := t.callers[i], [2]netip.AddrPort{c.Source, c.Destination}, c.Outcome != 0
	reported := t.hanging[socket]
	if !reported && (hung || ended) {
		caller.Connects++
	}
	if rejected {
		caller.Rejected++
	}
	if hung {
		if t.hanging[socket] = true; !reported {
			caller.Hung++
		}
		caller.LongestSeconds = max(caller.LongestSeconds, took.Seconds())
	}
	if ended {
		delete(t.hanging, socket)
	}
	return hung && (ended || !reported)
}

var outcomes = map[facts.DialOutcome]string{
	0: "waiting", facts.DialConnected: "connected", facts.DialTimedOut: "timed out", facts.DialRefused: "refused", facts.DialNoRoute: "no route",
}

func newHang(c facts.Connect) *api.Hang {
	_, _, took := diagnose.JudgeConnect(c)
	hang := &api.Hang{
		Time: c.Last.UTC(), Process: c.Process.Name, PID: c.Process.PID, Source: c.Source, Destination: c.Destination, Isolated: c.Isolated,
		Seconds: took.Seconds(), Retransmits: c.Retransmits, Outcome: outcomes[c.Outcome],
	}
	if !c.Isolated {
		route := probes.RouteTo(c.Destination.Addr())
		hang.Interface, hang.Gateway = route.Interface, route.Gateway
	}
	return hang
}
