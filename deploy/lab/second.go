package lab

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

type secondAPIServer struct {
	once sync.Once
	err  error
	// podsRelay carries its traffic with etcd about pods.
	podsRelay *Daemon
}

// SecondAPIServer starts one more apiserver, once in a cluster, and returns its
// HOST:PORT when it is an endpoint of the Service "kubernetes". The load balancer does not use it.
func (c *Cluster) SecondAPIServer(ctx context.Context) (address string, err error) {
	c.second.once.Do(func() { c.second.err = c.startSecondAPIServer(ctx) })
	return net.JoinHostPort(laggingIP, "6443"), c.second.err
}

func (c *Cluster) startSecondAPIServer(ctx context.Context) (err error) {
	const etcdRelay = "127.0.0.1:2479"
	c.say("Starting a second apiserver")
	c.second.podsRelay, err = c.startHAProxy("etcd-relay", fmt.Sprintf("listen etcd\n\tbind %s\n\tserver etcd %s\n", etcdRelay, etcdAddress))
	if err != nil {
		return err
	}
	if _, err := c.startAPIServer(ctx, "second-apiserver", laggingIP, etcdAddress, "--etcd-servers-overrides=/pods#http://"+etcdRelay); err != nil {
		return err
	}
	return Await(ctx, func(ctx context.Context) error {
		var endpoints corev1.Endpoints //nolint:staticcheck // It is what the agent reads.
		if err := c.Get(ctx, "/api/v1/namespaces/default/endpoints/kubernetes", &endpoints); err != nil {
			return err
		}
		for _, subset := range endpoints.Subsets {
			if slices.ContainsFunc(subset.Addresses, func(a corev1.EndpointAddress) bool { return a.IP == laggingIP }) {
				return nil
			}
		}
		return fmt.Errorf("%s is not among the endpoints %v", laggingIP, endpoints.Subsets)
	})
}
