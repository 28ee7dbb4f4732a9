// Package pulls sees whether the container runtime makes progress with its image pulls. It also finds the kubelet's calls to HTTP hooks.
//
// It reads the runtime's open files and the byte counts of its connections. Those do not say which image they are for,
// so one pull that makes progress can mask another that does not, where the kubelet pulls in parallel.
package pulls

import (
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/threads"
)

const (
	// watchAfter spares an ordinary pull or hook any reads.
	watchAfter = 10 * time.Second
	// samplePeriod is a little shorter than the agent's passes. searchPeriod is for the search through all processes.
	samplePeriod, searchPeriod = 3 * time.Second, 30 * time.Second
	// minGrowth is how many bytes a connection must receive between two samples. Pings and the replies to exported traces are smaller.
	minGrowth = 1024
)

// Probe implements probes.Probe.
type Probe struct {
	probe.Passive
	env *probe.Env
	watch
	hookCalls []facts.Connection
	sampled   time.Time
}

// watch is the state that lasts while some pod waits for an image.
type watch struct {
	pulls    facts.Pulls
	runtimes []procdir.Dir
	searched time.Time
	files    openFiles
	// received is by the inode of a socket.
	received map[uint32]uint64
}

// NewProbe starts and opens nothing.
func NewProbe(env *probe.Env) *Probe { return &Probe{env: env} }

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.ImagePullsProbe }

// Observe fills in Pulls and HookCalls. It needs Sandboxes. What it cannot read stays unknown, so it never fails.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	if p.env.IsOff(facts.PtraceProbe) {
		return facts.SwitchedOff(p.env.Off[facts.PtraceProbe])
	}
	pulling, hookServers := awaited(snapshot, now)
	if !pulling {
		p.watch = watch{}
	}
	if now.Sub(p.sampled).Abs() >= samplePeriod {
		if p.hookCalls = callsTo(hookServers, now); pulling {
			p.sample(now)
		}
		p.sampled = now
	}
	snapshot.Pulls, snapshot.HookCalls = p.pulls, p.hookCalls
	return facts.Idle()
}

// awaited reports whether some pod has waited long for a container to be created, and lists the servers of the HTTP preStop hooks that may have run long.
func awaited(snapshot *facts.Snapshot, now time.Time) (pulling bool, hookServers []string) {
	for i := range snapshot.Pods.Items {
		pod := &snapshot.Pods.Items[i]
		node, ok := snapshot.Sandboxes[pod.DirUID]
		if !ok {
			continue
		}
		isUp := node.Running > 0 || node.Network == facts.NetworkUp || pod.HostNetwork
		for _, c := range append([]facts.Container{pod.Next}, pod.Later...) {
			waits := c.IsUnderWay() && !c.NeverPulls && !slices.Contains(node.Created, c.Name)
			pulling = pulling || (waits && isUp && now.Sub(pod.Admitted) >= watchAfter)
		}
		for _, hook := range pod.Deletion.PreStop {
			if hook.Server != "" && now.Sub(pod.Deletion.Asked) >= watchAfter && now.Before(pod.DeleteBy) {
				hookServers = append(hookServers, hook.Server)
			}
		}
	}
	return pulling, hookServers
}

func callsTo(servers []string, now time.Time) (calls []facts.Connection) {
	if len(servers) == 0 {
		return nil
	}
	sockets, _ := outgoing(now, func(s socket) bool { return slices.Contains(servers, s.Peer.String()) })
	for _, s := range sockets {
		calls = append(calls, s.Connection)
	}
	return calls
}

func (p *Probe) sample(now time.Time) {
	files := readOpenFiles(p.runtimes)
	if !files.readable && now.Sub(p.searched).Abs() >= searchPeriod {
		p.runtimes, p.searched = threads.Runtimes(p.env.ProcDir()), now
		files = readOpenFiles(p.runtimes)
	}
	sockets, err := outgoing(now, func(s socket) bool { return files.sockets[s.inode] })
	if err != nil || !files.readable {
		p.pulls = facts.Pulls{}
		return
	}
	pid, _ := strconv.Atoi(filepath.Base(string(p.runtimes[0])))
	pulls, first := p.pulls, p.pulls.Watched.IsZero()
	pulls.Runtime, pulls.Downloading, pulls.Unpacking = facts.Process{PID: pid, Name: p.runtimes[0].Text("comm")}, files.downloading, files.unpacking
	if first || (len(sockets) == 0 && len(files.offsets) == 0) {
		pulls.Watched = now
	}
	if (first && files.unpacking) || (!first && files.hasAdvanced(p.files)) {
		pulls.Progressed = now
	}
	received := map[uint32]uint64{}
	pulls.Connections = nil
	for _, s := range sockets {
		// A new connection must not count, or a registry that answers only the TLS handshake would seem to work at each retry.
		before, known := p.received[s.inode]
		if (known || (first && files.downloading)) && s.Received >= before+minGrowth && s.LastReceived.After(pulls.Progressed) {
			pulls.Progressed = s.LastReceived
		}
		pulls.Connections, received[s.inode] = append(pulls.Connections, s.Connection), s.Received
	}
	p.pulls, p.files, p.received = pulls, files, received
}
