package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

const (
	// EtcdAddress is on the control plane's loopback.
	EtcdAddress = "127.0.0.1:2379"
	// The audit log shows what the agent asks of the apiserver. A watch is logged as it
	// is received too, since an old apiserver logs the start of the response only at its end.
	auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
rules:
  - {level: Request, users: ["system:serviceaccount:nodesleuth:nodesleuth"], verbs: [watch], omitStages: [ResponseStarted]}
  - {level: Request, users: ["system:serviceaccount:nodesleuth:nodesleuth"], omitStages: [RequestReceived]}
  - {level: None}
`
	haproxyDefaults = `global
	maxconn 1000
defaults
	timeout connect 5s
	timeout client 1h
	timeout server 1h
`
)

// AuditLog is the path of the apiserver's record of the agent's requests, as JSON lines.
func (c *Cluster) AuditLog() string { return c.Control.Path("audit.log") }

func (c *Cluster) startControlPlane(ctx context.Context) error {
	control := c.Control
	// With the default CPU share, dozens of workers would starve the apiserver, and every agent would report it as slow.
	if err := control.SetCPUWeight(8); err != nil {
		return err
	}
	// The bridge has a fixed MAC address. Otherwise it would take its lowest port's, which changes as workers join.
	err := control.Script(ctx, `
		ip link add lab0 address 02:00:00:00:00:01 type bridge
		for address in %s %s %s; do ip address add $address/24 dev lab0; done
		ip link set lab0 up`, apiServerIP, SecondAPIServerIP, FloatingIP)
	if err != nil {
		return err
	}
	if err := host.WriteFile(control.Path("audit.yaml"), auditPolicy); err != nil {
		return err
	}
	if _, err := control.Spawn("etcd", "etcd", "--data-dir=/run/etcd", "--listen-client-urls=http://"+EtcdAddress,
		"--advertise-client-urls=http://"+EtcdAddress, "--listen-peer-urls=http://127.0.0.1:2380"); err != nil {
		return err
	}
	if _, err := c.StartRelay("haproxy", LoadBalancer, APIServerAddress); err != nil {
		return err
	}
	if _, err := c.StartAPIServer(ctx, "apiserver", apiServerIP, EtcdAddress, "--audit-policy-file="+control.Path("audit.yaml"), "--audit-log-path="+c.AuditLog()); err != nil {
		return err
	}

	common := []string{"--kubeconfig=" + c.kubeconfigPath("admin"), "--leader-elect=false"}
	if _, err := control.Spawn("scheduler", slices.Concat([]string{"kube-scheduler"}, common)...); err != nil {
		return err
	}
	manager, err := control.Spawn("controller-manager", slices.Concat([]string{"kube-controller-manager"}, common, []string{
		"--root-ca-file=" + c.PEM("ca"), "--service-account-private-key-file=" + c.PEM("tokens"),
		"--pvclaimbinder-sync-period=1s", "--flex-volume-plugin-dir=/var/lib/flexvolume",
	})...)
	if err != nil {
		return err
	}
	return manager.Await(ctx, func(ctx context.Context) error {
		return c.ping(ctx, APIServerAddress, "/api/v1/namespaces/default/serviceaccounts/default")
	})
}

// StartAPIServer starts an apiserver on port 6443 of one of the control plane's addresses, and waits until it is ready.
func (c *Cluster) StartAPIServer(ctx context.Context, name, ip, etcd string, extra ...string) (*host.Daemon, error) {
	args := append([]string{
		"kube-apiserver", "--etcd-servers=http://" + etcd, "--bind-address=" + ip, "--advertise-address=" + ip,
		"--tls-cert-file=" + c.PEM("apiserver"), "--tls-private-key-file=" + c.PEM("apiserver"), "--client-ca-file=" + c.PEM("ca"),
		"--kubelet-client-certificate=" + c.PEM("admin"), "--kubelet-client-key=" + c.PEM("admin"), "--kubelet-preferred-address-types=InternalIP",
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--service-cluster-ip-range=" + ServiceIP + "/24",
		"--service-account-key-file=" + c.PEM("tokens"), "--service-account-signing-key-file=" + c.PEM("tokens"),
		"--service-account-issuer=https://lab.invalid",
	}, extra...)
	if c.Release.Minor < 20 {
		args = append(args, "--insecure-port=0")
	}
	server, err := c.Control.Spawn(name, args...)
	if err != nil {
		return nil, err
	}
	return server, server.Await(ctx, func(ctx context.Context) error { return c.ping(ctx, ip+":6443", "/readyz") })
}

// StartRelay starts a TCP proxy on the control plane. Freezing it cuts off whatever connects through it.
func (c *Cluster) StartRelay(name, from, to string) (*host.Daemon, error) {
	return c.StartHAProxy(name, fmt.Sprintf("listen relay\n\tbind %s\n\tserver target %s\n", from, to))
}

// StartHAProxy starts haproxy on the control plane. The config continues its "defaults" section.
func (c *Cluster) StartHAProxy(name, config string) (*host.Daemon, error) {
	path := c.Control.Path(name + ".cfg")
	if err := host.WriteFile(path, haproxyDefaults+config); err != nil {
		return nil, err
	}
	return c.Control.Spawn(name, "haproxy", "-db", "-f", path)
}
