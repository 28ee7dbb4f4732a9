package fault

import (
	"context"
	"net"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// OwnAPIServer restarts the kubelet with a dedicated apiserver, which is not an endpoint of the Service "kubernetes".
// loseEtcd freezes that apiserver's connection to etcd. Only one worker of a cluster can use this.
func OwnAPIServer(ctx context.Context, w *cluster.Worker) (address string, loseEtcd func(context.Context) (lab.Undo, error), err error) {
	const etcdRelay = "127.0.0.1:2579"
	c := w.Cluster
	relay, err := c.StartRelay("own-etcd-relay", etcdRelay, cluster.EtcdAddress)
	if err != nil {
		return "", nil, err
	}
	if _, err := c.StartAPIServer(ctx, "own-apiserver", cluster.FloatingIP, etcdRelay, "--endpoint-reconciler-type=none"); err != nil {
		return "", nil, err
	}
	address = net.JoinHostPort(cluster.FloatingIP, "6443")
	return address, func(context.Context) (lab.Undo, error) { return relay.Freeze() }, w.PointKubelet(ctx, address)
}
