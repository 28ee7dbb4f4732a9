package fault

import (
	"context"
	"fmt"
	"net"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

// Gateway is a load balancer for one worker's agent. It terminates TLS, and forwards requests with an administrator's certificate.
type Gateway struct {
	// Address is the one to connect to.
	Address string

	proxy Proxy
	// podsRelay carries its requests for pods.
	podsRelay *host.Daemon
}

// StartGateway starts a Gateway that forwards every request.
func StartGateway(ctx context.Context, w *cluster.Worker) (_ *Gateway, err error) {
	relay := "127.0.0.1:" + ownPort(w, 10000)
	g := &Gateway{Address: net.JoinHostPort(cluster.FloatingIP, ownPort(w, 10500))}
	g.proxy = Proxy{Address: g.Address, worker: w, resources: "pods", divertTo: relay}
	if g.podsRelay, err = w.Cluster.StartRelay("pods-relay-"+w.Name, relay, cluster.APIServerAddress); err != nil {
		return nil, err
	}
	return g, g.restart(ctx, "")
}

func (g *Gateway) restart(ctx context.Context, rule string) error {
	c := g.proxy.worker.Cluster
	return g.proxy.restart(ctx, c.PEM("apiserver"), c.PEM("admin"), rule)
}

// GiveOnlyVersion makes the gateway answer every path but /version with this status. With 0, those requests hang.
func (g *Gateway) GiveOnlyVersion(ctx context.Context, status int) error {
	if status == 0 {
		return g.restart(ctx, "timeout tarpit 1h\n\thttp-request tarpit unless { path /version }")
	}
	return g.restart(ctx, fmt.Sprintf("http-request deny deny_status %d unless { path /version }", status))
}

// StallPods holds back the responses about pods. Other requests on the same connection still work.
func (g *Gateway) StallPods(context.Context) (lab.Undo, error) { return g.podsRelay.Freeze() }
