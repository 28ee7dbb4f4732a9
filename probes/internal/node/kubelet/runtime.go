package kubelet

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/internal/threads"
	"github.com/nodesleuth/nodesleuth/probes/internal/unixsock"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const (
	// The kubelet's descriptors are searched every calmSearch, and every eagerSearch while it is new or has no connection to a runtime.
	eagerSearch, calmSearch = 10 * time.Second, 10 * time.Minute
	// connectedBy is how long a new kubelet may take to open all of its connections.
	connectedBy = time.Minute
)

// runtimeSockets has the name of each runtime's process, by the name of its socket.
var runtimeSockets = map[string]string{"containerd.sock": "containerd", "crio.sock": "crio", "docker.sock": "dockerd", "cri-dockerd.sock": "cri-dockerd"}

// RuntimeProbe finds a container runtime that has stopped reading the kubelet's calls. The kubelet makes one every second,
// and logs nothing until it has waited for 2 minutes. A runtime that reads a call and never answers is not seen.
type RuntimeProbe struct {
	probe.Passive
	env    *probe.Env
	finder *Finder

	// pid is the kubelet whose connections these are, since found.
	pid             int
	connections     []connection
	found, searched time.Time
}

// connection is the kubelet's end of one to a runtime.
type connection struct {
	inode uint32
	path  string
	// unread is as of the last sample, and since is when the runtime was last seen to have something to read and then read none of it.
	unread uint32
	since  time.Time
}

// NewRuntimeProbe starts and opens nothing.
func NewRuntimeProbe(env *probe.Env, finder *Finder) *RuntimeProbe {
	return &RuntimeProbe{env: env, finder: finder}
}

// Name implements probes.Probe.
func (*RuntimeProbe) Name() facts.ProbeName { return facts.RuntimeCallsProbe }

// Observe fills in Runtime.Stall. It needs the kubelet. What it cannot read stays unknown, so it never fails.
func (p *RuntimeProbe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	if p.env.IsOff(facts.PtraceProbe) {
		return facts.Idle()
	}
	if pid := snapshot.Kubelet.PID; pid != p.pid {
		p.pid, p.connections, p.found, p.searched = pid, nil, now, time.Time{}
	}
	if stalled := p.sample(now); stalled != nil && stalled.since.Before(now) {
		snapshot.Runtime.Stall = p.describe(stalled)
	}
	return facts.Idle()
}

// HasNews implements probes.Sampler.
func (p *RuntimeProbe) HasNews(now time.Time) bool { return p.sample(now) != nil }

// sample returns the connection that has gone unread for the longest, or nil.
func (p *RuntimeProbe) sample(now time.Time) (stalled *connection) {
	period := calmSearch
	if len(p.connections) == 0 || now.Sub(p.found) < connectedBy {
		period = eagerSearch
	}
	if p.pid != 0 && now.Sub(p.searched) >= period {
		p.search(now)
	}
	var open []connection
	for _, c := range p.connections {
		socket, ok := unixsock.Query(c.inode)
		switch {
		case !ok || socket.Closed: // The runtime has restarted, and the kubelet will connect again.
			p.found = now
			continue
		case socket.Unread == 0:
			c.since = time.Time{}
		case c.since.IsZero() || socket.Unread < c.unread:
			c.since = now
		}
		c.unread = socket.Unread
		open = append(open, c)
	}
	p.connections = open
	for i, c := range open {
		if !c.since.IsZero() && (stalled == nil || c.since.Before(stalled.since)) {
			stalled = &open[i]
		}
	}
	return stalled
}

func (p *RuntimeProbe) search(now time.Time) {
	p.searched = now
	kubelet := procdir.Dir(filepath.Join(p.env.ProcDir(), strconv.Itoa(p.pid)))
	for _, descriptor := range sysfs.Names(kubelet.Path("fd")) {
		inode, isSocket := unixsock.Inode(kubelet, descriptor)
		if !isSocket || slices.ContainsFunc(p.connections, func(c connection) bool { return c.inode == inode }) {
			continue
		}
		if own, ok := unixsock.Query(inode); ok && own.Peer != 0 {
			if server, _ := unixsock.Query(own.Peer); runtimeSockets[path.Base(server.Path)] != "" {
				p.connections = append(p.connections, connection{inode: inode, path: server.Path})
			}
		}
	}
	p.connections = toOwnRuntime(p.connections, p.finder.Last().RuntimeEndpoint)
}

// toOwnRuntime leaves out cAdvisor's connections to any other runtime on the node. Without an endpoint, it keeps none unless all go to one.
func toOwnRuntime(connections []connection, endpoint string) []connection {
	isOther := func(c connection) bool { return path.Base(c.path) != path.Base(cmp.Or(endpoint, connections[0].path)) }
	if endpoint == "" && slices.ContainsFunc(connections, isOther) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(connections), isOther)
}

// describe names the runtime's process if the node has only one of that name, or only one that is frozen.
func (p *RuntimeProbe) describe(c *connection) facts.RuntimeStall {
	stall := facts.RuntimeStall{Since: c.since, Socket: quote.Clean(c.path)}
	name := runtimeSockets[path.Base(c.path)]
	processes := slices.DeleteFunc(threads.Runtimes(p.env.ProcDir()), func(process procdir.Dir) bool { return sysfs.Text(string(process), "comm") != name })
	for _, process := range processes {
		pid, _ := strconv.Atoi(path.Base(string(process)))
		freeze := freezeOf(p.env, pid, threads.Thread{Dir: process}.Status().State)
		if len(processes) == 1 || freeze != (facts.Freeze{}) {
			stall.Process, stall.Freeze = facts.Process{PID: pid, Name: name}, freeze
		}
	}
	return stall
}
