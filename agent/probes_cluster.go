package agent

import (
	"context"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/internal/kube"
	"github.com/nodesleuth/nodesleuth/probes/apiservers"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/pods"
)

// clusterProbes follow what the API says of this node's pods, and of the apiservers.
type clusterProbes struct {
	client      rest.Interface
	node        string
	hostRoot    string
	kubelet     *kubelet.Finder
	pods        *pods.Watcher
	servers     *apiservers.Watcher
	serverMinor atomic.Int32
}

func newClusterProbes(s surroundings) *clusterProbes {
	p := &clusterProbes{client: s.client, node: s.node.Name, hostRoot: s.HostRoot, kubelet: s.kubelet, servers: apiservers.NewWatcher(s.client)}
	p.pods = pods.NewWatcher(s.client, s.node, p.detours)
	return p
}

func (p *clusterProbes) start(ctx context.Context, running *sync.WaitGroup) {
	running.Go(func() { p.pods.Run(ctx) })
	running.Go(func() { p.servers.Run(ctx) })
	running.Go(func() { p.followVersion(ctx) })
}

func (p *clusterProbes) observe(snapshot *facts.Snapshot, found kubelet.Kubelet, now time.Time) {
	snapshot.PodWatch = p.pods.Compare(pods.OnNode{HostRoot: p.hostRoot, KubeletDir: kubeletDir(p.hostRoot, found), Log: snapshot.Log}, now)
	snapshot.Pods = p.pods.Observe()
	snapshot.Pods.Awaited = p.pods.Awaited(now)
	snapshot.APIServers = p.servers.Observe()
	snapshot.Node.ServerMinor = int(p.serverMinor.Load())
}

// kubeletDir is a path to the kubelet's root directory, through its own view of the mounts.
func kubeletDir(hostRoot string, found kubelet.Kubelet) string {
	return filepath.Join(hostRoot, "proc", strconv.Itoa(max(found.PID, 1)), "root", found.Dir)
}

func (p *clusterProbes) detours() (routes []pods.Route) {
	for _, detour := range p.addresses().Detours() {
		routes = append(routes, detour)
	}
	return routes
}

// addresses is safe for concurrent use.
func (p *clusterProbes) addresses() kube.Addresses {
	servers := p.servers.Observe()
	return kube.Addresses{Node: p.node, Service: servers.Service, Kubelet: p.kubelet.Find(time.Now()).Server, Endpoints: servers.Endpoints}
}

// followVersion only sharpens advice, so a failure is left for the other requests to report.
func (p *clusterProbes) followVersion(ctx context.Context) {
	for {
		pause := time.Minute
		request, cancel := context.WithTimeout(ctx, pause)
		if minor, err := kube.ServerMinor(request, p.client); err == nil {
			p.serverMinor.Store(int32(minor))
			pause = time.Hour
		}
		cancel()
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(pause, 0.5)):
		}
	}
}
