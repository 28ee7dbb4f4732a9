package watch

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// stallTime is how long an established connection's timeouts must go on.
const stallTime = 2 * time.Second

// socket is a source and a destination.
type socket [2]netip.AddrPort

// tally counts what a watch sees, and emits what is new. It implements probes.WatchHandler.
type tally struct {
	emit          func(api.WatchLine) error
	tracesPackets bool

	callers []*api.Caller
	next    []string
	// hanging has each connect that has been reported and has not ended.
	hanging map[socket]bool
	// stalled has the start of the stall that was last reported for each connection.
	stalled map[socket]time.Time
	limits  map[netip.AddrPort]facts.SizeLimit
}

func newTally(emit func(api.WatchLine) error, tracesPackets bool) *tally {
	return &tally{
		emit: emit, tracesPackets: tracesPackets, callers: []*api.Caller{},
		hanging: map[socket]bool{}, stalled: map[socket]time.Time{}, limits: map[netip.AddrPort]facts.SizeLimit{},
	}
}

func (t *tally) caller(process facts.Process, destination netip.AddrPort) *api.Caller {
	i := slices.IndexFunc(t.callers, func(known *api.Caller) bool { return known.Process == process.Name && known.Destination == destination })
	if i < 0 {
		i, t.callers = len(t.callers), append(t.callers, &api.Caller{Process: process.Name, Destination: destination})
	}
	return t.callers[i]
}

var outcomes = map[facts.DialOutcome]string{
	0: "waiting", facts.DialConnected: "connected", facts.DialTimedOut: "timed out", facts.DialRefused: "refused", facts.DialNoRoute: "no route",
}

// Connect emits a connect that has just begun to hang, or has hung and just ended.
func (t *tally) Connect(c facts.Connect, flow facts.Flow) error {
	hung, rejected, took := diagnose.JudgeConnect(c)
	caller, key, ended := t.caller(c.Process, c.Destination), socket{c.Source, c.Destination}, c.Outcome != 0
	reported := t.hanging[key]
	if !reported && (hung || ended) {
		caller.Connects++
	}
	if rejected {
		caller.Rejected++
	}
	if hung {
		if t.hanging[key] = true; !reported {
			caller.Hung++
		}
		caller.LongestSeconds = max(caller.LongestSeconds, took.Seconds())
	}
	if ended {
		delete(t.hanging, key)
	}
	if !hung || (reported && !ended) {
		return nil
	}
	hang := &api.Hang{
		Time: c.Last.UTC(), Process: c.Process.Name, PID: c.Process.PID, Source: c.Source, Destination: c.Destination, Isolated: c.Isolated,
		Seconds: took.Seconds(), Retransmits: c.Retransmits, Outcome: outcomes[c.Outcome],
	}
	if !c.Isolated {
		route := probes.RouteTo(c.Destination.Addr())
		hang.Interface, hang.Gateway = route.Interface, route.Gateway
	}
	if !c.Isolated && c.Outcome != facts.DialConnected {
		hang.Packets = t.judge(flow, c.Began)
	}
	return t.emit(api.WatchLine{Hang: hang})
}

// Timeout emits a connection that has just stalled.
func (t *tally) Timeout(s facts.Socket, flow facts.Flow) error {
	key, lasted := socket{s.Source, s.Destination}, s.Last.Sub(s.First)
	if lasted < stallTime || t.stalled[key].Equal(s.First) {
		return nil
	}
	t.stalled[key] = s.First
	t.caller(s.Process, s.Destination).Stalled++
	return t.emit(api.WatchLine{Stall: &api.Stall{
		Time: s.Last.UTC(), Process: s.Process.Name, PID: s.Process.PID, Source: s.Source, Destination: s.Destination,
		Seconds: lasted.Round(100 * time.Millisecond).Seconds(), Retransmits: s.Retransmits, Packets: t.judge(flow, s.First),
	}})
}

// SizeLimit emits a limit that is new.
func (t *tally) SizeLimit(limit facts.SizeLimit) error {
	if known := t.limits[limit.Address]; known.Out == limit.Out && known.In == limit.In {
		return nil
	}
	t.limits[limit.Address] = limit
	sizes, next, _ := diagnose.DescribeSizeLimit(limit)
	t.advise(next)
	return t.emit(api.WatchLine{PathMTU: &api.PathMTU{
		Time: limit.At.UTC(), Destination: limit.Address, LargestOut: limit.Out, LargestIn: limit.In, Interface: limit.Route.Interface, MTU: limit.Route.MTU,
		Message: fmt.Sprintf("The path to %s loses large packets: %s", limit.Address, sizes),
	}})
}

// judge also notes the step that a drop calls for.
func (t *tally) judge(flow facts.Flow, since time.Time) *api.Packets {
	// A connect's first packet can precede its start as it is reckoned here.
	fate := diagnose.FateOf([]facts.Flow{flow}, since.Add(-time.Second), t.tracesPackets)
	packets := &api.Packets{Fate: "unknown", Message: fate.Clause("this host")}
	if drop := fate.Drop; fate.IsDropped() {
		packets.Fate, packets.Cause, packets.Inbound, packets.Interface = "dropped", drop.Cause, drop.Inbound, drop.Interface
		next, _ := diagnose.DropAdvice(drop)
		t.advise(next)
	} else if fate.HasLeft() {
		packets.Fate, packets.Interface, packets.NextHop = "left", fate.Left.Interface, fate.Left.NextHop
	}
	return packets
}

func (t *tally) advise(next string) {
	if !slices.Contains(t.next, next) {
		t.next = append(t.next, next)
	}
}
