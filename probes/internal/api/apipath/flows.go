package apipath

import (
	"cmp"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/route"
)

// minIgnoredARP is how often a peer must have asked. One that has its answer, if only on another interface, asks once.
const minIgnoredARP = 3

var dropCauses = [...]facts.DropCause{
	bpf.Netfilter: facts.DropNetfilter, bpf.ReversePathFilter: facts.DropRPFilter,
	bpf.NoNeighbour: facts.DropNoNeighbour, bpf.NeighbourTableFull: facts.DropNeighbourTableFull,
	bpf.TrafficControl: facts.DropTrafficControl, bpf.XDP: facts.DropXDP, bpf.SocketProgram: facts.DropSocketProgram,
	bpf.FullQueue: facts.DropFullQueue, bpf.IPsecPolicy: facts.DropIPsecPolicy, bpf.BadChecksum: facts.DropBadChecksum,
}

// flowReader joins the tracer's records with the kernel's routes and tables. It reads each of those once, so it serves for one moment.
type flowReader struct {
	packets       *bpf.PacketTracer
	routes        map[[2]netip.Addr]facts.Route
	ignoredARP    func() ([]bpf.ARPRequest, error)
	fullConntrack func() int
}

func newFlowReader(packets *bpf.PacketTracer) *flowReader {
	return &flowReader{
		packets: packets, routes: map[[2]netip.Addr]facts.Route{}, fullConntrack: sync.OnceValue(fullConntrack),
		ignoredARP: sync.OnceValues(func() ([]bpf.ARPRequest, error) { return ignoredARP(packets) }),
	}
}

// read fills in the flow's Left and Drop, as far as they were seen.
func (r *flowReader) read(flow facts.Flow) (facts.Flow, error) {
	traced, err := r.packets.Flow(flow.Source, flow.Destination)
	if err != nil || !traced.WireDestination.IsValid() {
		return flow, err
	}
	peer := traced.WireDestination.Addr()
	way := r.route(flow.Source.Addr(), peer)
	nextHop := cmp.Or(way.Gateway, peer)
	if sent := traced.Sent; sent.Count > 0 {
		flow.Left = facts.Departure{At: sent.Last, Interface: sent.Device, NextHop: nextHop, MAC: traced.NextHop.String(), Tunnel: route.IsTunnel(sent.Device)}
	}
	if dropped := traced.Dropped; dropped.Count > 0 {
		flow.Drop = facts.Drop{At: dropped.Last, Cause: dropCauses[traced.Cause], Inbound: traced.Inbound, Interface: dropped.Device, Way: way, NextHop: nextHop}
		// The kernel gives one reason for a rule and for a table with no room, but in that case the packet has got no entry.
		if traced.Cause == bpf.Netfilter && traced.Untracked && r.fullConntrack() > 0 {
			flow.Drop.Cause, flow.Drop.Conntrack = facts.DropConntrackFull, r.fullConntrack()
		}
		return flow, nil
	}
	requests, err := r.ignoredARP()
	for _, request := range requests {
		if request.Sender == peer {
			flow.Drop = facts.Drop{At: request.Last, Cause: facts.DropRPFilterARP, Inbound: true, Interface: request.Device, Way: way, NextHop: nextHop}
		}
	}
	return flow, err
}

func (r *flowReader) route(from, to netip.Addr) facts.Route {
	way, known := r.routes[[2]netip.Addr{from, to}]
	if !known {
		way = route.Between(from, to)
		r.routes[[2]netip.Addr{from, to}] = way
	}
	return way
}

func ignoredARP(packets *bpf.PacketTracer) (ignored []bpf.ARPRequest, err error) {
	requests, err := packets.ARPRequests()
	for _, request := range requests {
		if request.Count >= minIgnoredARP && route.RejectsSource(request.Device, request.Sender, request.Wanted) {
			ignored = append(ignored, request)
		}
	}
	return ignored, err
}

// fullConntrack returns the limit of this network namespace's table, or 0 if it has room. Entries of a full one
// expire and are replaced all the time, so the last 2% do not count as room.
func fullConntrack() int {
	read := func(name string) int {
		text, _ := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_" + name) // It is absent until the module is loaded.
		number, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		return number
	}
	if limit := read("max"); read("count") >= limit-limit/50 {
		return limit
	}
	return 0
}
