package cluster

import (
	"context"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"syscall"

	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

const (
	// FleetSize is the number of a Fleet's apiservers. The load balancer leaves out the last, which can lag.
	FleetSize = 5

	fleetRelay       = "127.0.0.1:2479"
	fleetAuditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, userGroups: ["system:masters"]}
  - {level: Request}
`
)

// Fleet is a control plane for many agents, whose Nodes and pods are only objects. It has
// no scheduler and no controllers. The methods that start or stop something are for one goroutine.
type Fleet struct {
	*Cluster
	servers         [FleetSize]*host.Daemon
	balancer, relay *host.Daemon
}

// StartFleet is like Start. Only the first apiserver runs until StartAPIServers, which makes the cluster cheap to fill.
func StartFleet(ctx context.Context, release install.Release, progress io.Writer) (*Fleet, error) {
	f := new(Fleet)
	_, err := startWith(ctx, release, progress, func(c *Cluster, ctx context.Context) error {
		f.Cluster = c
		return f.begin(ctx)
	})
	return f, err
}

func fleetIP(server int) string { return Subnet + strconv.Itoa(server+1) }

// Address is the HOST:PORT of one of the apiservers, counted from 0.
func (f *Fleet) Address(server int) string { return fleetIP(server) + ":6443" }

// AuditLogOf is the path of an apiserver's record of all requests but the administrators'.
func (f *Fleet) AuditLogOf(server int) string {
	return f.Control.Path(fmt.Sprintf("audit-%d.log", server))
}

// ConfigFor reaches an apiserver as an administrator, from outside the lab and with no rate limit.
func (f *Fleet) ConfigFor(server int) *rest.Config {
	return &rest.Config{
		Host: "https://" + f.Address(server), Dial: f.Control.Dial, Proxy: http.ProxyURL(nil), QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAFile: f.PEM("ca"), CertFile: f.PEM("admin"), KeyFile: f.PEM("admin")},
	}
}

func (f *Fleet) begin(ctx context.Context) (err error) {
	addresses := []string{FloatingIP}
	for server := range FleetSize {
		addresses = append(addresses, fleetIP(server))
	}
	for _, address := range addresses {
		if err := f.Control.Script(ctx, "ip address add %s/32 dev lo", address); err != nil {
			return err
		}
	}
	if err := errors.Join(
		f.Issue("apiserver", CertificateLifetime, pkix.Name{CommonName: "apiserver"}, addresses...),
		host.WriteFile(f.Control.Path("audit.yaml"), fleetAuditPolicy),
	); err != nil {
		return err
	}
	if _, err := f.Control.Spawn("etcd", "etcd", "--data-dir=/run/etcd", "--listen-client-urls=http://"+EtcdAddress,
		"--advertise-client-urls=http://"+EtcdAddress, "--listen-peer-urls=http://127.0.0.1:2380"); err != nil {
		return err
	}
	if f.relay, err = f.StartRelay("etcd-relay", fleetRelay, EtcdAddress); err != nil {
		return err
	}
	return f.startServer(ctx, 0)
}

func (f *Fleet) startServer(ctx context.Context, server int) (err error) {
	flags := []string{"--audit-policy-file=" + f.Control.Path("audit.yaml"), "--audit-log-path=" + f.AuditLogOf(server), "--audit-log-maxsize=10000"}
	if server == FleetSize-1 {
		flags = append(flags, "--etcd-servers-overrides=/pods#http://"+fleetRelay)
	}
	f.servers[server], err = f.StartAPIServer(ctx, fmt.Sprint("apiserver-", server), fleetIP(server), EtcdAddress, flags...)
	return err
}

// StartAPIServers starts those that do not run, and the load balancer, and waits until all are ready.
// They start two at a time, because an apiserver gives up if filling its caches takes too long.
func (f *Fleet) StartAPIServers(ctx context.Context) error {
	var errs [FleetSize]error
	var starting sync.WaitGroup
	slots := make(chan struct{}, 2)
	for server, running := range f.servers {
		if running == nil {
			slots <- struct{}{}
			starting.Go(func() {
				errs[server] = f.startServer(ctx, server)
				<-slots
			})
		}
	}
	starting.Wait()
	if err := errors.Join(errs[:]...); err != nil || f.balancer != nil {
		return err
	}
	return f.startBalancer(ctx)
}

// startBalancer uses no health checks, so a client may reach an apiserver that is not ready.
func (f *Fleet) startBalancer(ctx context.Context) (err error) {
	config := fmt.Sprintf("listen apiserver\n\tbind %s\n\tbalance roundrobin\n\tretries %d\n\toption redispatch 1\n", LoadBalancer, FleetSize)
	for server := range FleetSize - 1 {
		config += fmt.Sprintf("\tserver apiserver-%d %s\n", server, f.Address(server))
	}
	if f.balancer, err = f.StartHAProxy("haproxy", config); err != nil {
		return err
	}
	return f.balancer.Await(ctx, func(ctx context.Context) error { return f.ping(ctx, LoadBalancer, "/readyz") })
}

// KillAPIServers ends them all at once.
func (f *Fleet) KillAPIServers() {
	for server, running := range f.servers {
		_ = running.Stop(syscall.SIGKILL) // Its error is the signal.
		f.servers[server] = nil
	}
}

// RestartBalancer drops every connection that goes through it.
func (f *Fleet) RestartBalancer(ctx context.Context) error {
	_ = f.balancer.Stop(syscall.SIGKILL) // Its error is the signal.
	return f.startBalancer(ctx)
}

// LagLast keeps the last apiserver from learning of new pods.
func (f *Fleet) LagLast() (lab.Undo, error) {
	return f.relay.Freeze()
}
