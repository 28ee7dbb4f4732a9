package cluster

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

type secondAPIServer struct {
	once sync.Once
	err  error
	// podsRelay carries its traffic with etcd about pods.
	podsRelay *host.Daemon
}

// SecondAPIServer starts one more apiserver, once in a cluster, and returns its
// HOST:PORT when it is an endpoint of the Service "kubernetes". The load balancer does not use it.
func (c *Cluster) SecondAPIServer(ctx context.Context) (address string, err error) {
	c.second.once.Do(func() { c.second.err = c.startSecondAPIServer(ctx) })
	return net.JoinHostPort(SecondAPIServerIP, "6443"), c.second.err
}

func (c *Cluster) startSecondAPIServer(ctx context.Context) (err error) {
	const etcdRelay = "127.0.0.1:2479"
	c.Announce("Starting a second apiserver")
	c.second.podsRelay, err = c.StartRelay("etcd-relay", etcdRelay, EtcdAddress)
	if err != nil {
		return err
	}
	if _, err := c.StartAPIServer(ctx, "second-apiserver", SecondAPIServerIP, EtcdAddress, "--etcd-servers-overrides=/pods#http://"+etcdRelay); err != nil {
		return err
	}
	return lab.Await(ctx, func(ctx context.Context) error {
		var endpoints corev1.Endpoints //nolint:staticcheck // It is what the agent reads.
		if err := c.Get(ctx, "/api/v1/namespaces/default/endpoints/kubernetes", &endpoints); err != nil {
			return err
		}
		for _, subset := range endpoints.Subsets {
			if slices.ContainsFunc(subset.Addresses, func(a corev1.EndpointAddress) bool { return a.IP == SecondAPIServerIP }) {
				return nil
			}
		}
		return fmt.Errorf("%s is not among the endpoints %v", SecondAPIServerIP, endpoints.Subsets)
	})
}

// LagSecondAPIServer keeps the second apiserver, which must have been started, from learning of new pods.
func (c *Cluster) LagSecondAPIServer() (lab.Undo, error) { return c.second.podsRelay.Freeze() }
