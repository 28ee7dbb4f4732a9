package agent

import (
	"context"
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
	kubelet     *kubelet.Finder
	pods        *pods.Watcher
	servers     *apiservers.Watcher
	serverMinor atomic.Int32
}

func newClusterProbes(s surroundings) *clusterProbes {
	return &clusterProbes{client: s.client, node: s.node.Name, kubelet: s.kubelet, pods: pods.NewWatcher(s.client, s.node), servers: apiservers.NewWatcher(s.client)}
}

func (p *clusterProbes) start(ctx context.Context, running *sync.WaitGroup) {
	running.Go(func() { p.pods.Run(ctx) })
	running.Go(func() { p.servers.Run(ctx) })
	running.Go(func() { p.followVersion(ctx) })
}

func (p *clusterProbes) observe(snapshot *facts.Snapshot, _ kubelet.Kubelet, _ time.Time) {
	snapshot.Pods = p.pods.Observe()
	snapshot.APIServers = p.servers.Observe()
	snapshot.Node.ServerMinor = int(p.serverMinor.Load())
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
