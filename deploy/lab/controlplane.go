package lab

import (
	"context"
	"fmt"
	"slices"
)

const (
	etcdAddress = "127.0.0.1:2379"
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
func (c *Cluster) AuditLog() string { return c.Control.path("audit.log") }

func (c *Cluster) startControlPlane(ctx context.Context) error {
	control := c.Control
	// With one worker's share among dozens, the apiserver starves, and every agent rightly says that it is slow.
	if err := control.weigh(8); err != nil {
		return err
	}
	// A bridge takes its lowest port's MAC address, and would change it as workers join, unless it has its own.
	err := control.script(ctx, `
		ip link add lab0 address 02:00:00:00:00:01 type bridge
		for address in %s %s %s; do ip address add $address/24 dev lab0; done
		ip link set lab0 up`, apiServerIP, laggingIP, floatingIP)
	if err != nil {
		return err
	}
	if err := write(control.path("audit.yaml"), auditPolicy); err != nil {
		return err
	}
	if _, err := control.Spawn("etcd", "etcd", "--data-dir=/run/etcd", "--listen-client-urls=http://"+etcdAddress,
		"--advertise-client-urls=http://"+etcdAddress, "--listen-peer-urls=http://127.0.0.1:2380"); err != nil {
		return err
	}
	if _, err := c.startHAProxy("haproxy", fmt.Sprintf("listen apiserver\n\tbind %s\n\tserver main %s\n", LoadBalancer, apiServerAddress)); err != nil {
		return err
	}
	if _, err := c.startAPIServer(ctx, "apiserver", apiServerIP, etcdAddress, "--audit-policy-file="+control.path("audit.yaml"), "--audit-log-path="+c.AuditLog()); err != nil {
		return err
	}

	common := []string{"--kubeconfig=" + c.kubeconfigPath("admin"), "--leader-elect=false"}
	if _, err := control.Spawn("scheduler", slices.Concat([]string{"kube-scheduler"}, common)...); err != nil {
		return err
	}
	manager, err := control.Spawn("controller-manager", slices.Concat([]string{"kube-controller-manager"}, common, []string{
		"--root-ca-file=" + c.pem("ca"), "--service-account-private-key-file=" + c.pem("tokens"),
		"--pvclaimbinder-sync-period=1s", "--flex-volume-plugin-dir=/var/lib/flexvolume",
	})...)
	if err != nil {
		return err
	}
	return manager.await(ctx, func(ctx context.Context) error {
		return c.ping(ctx, apiServerAddress, "/api/v1/namespaces/default/serviceaccounts/default")
	})
}

func (c *Cluster) startAPIServer(ctx context.Context, name, ip, etcd string, extra ...string) (*Daemon, error) {
	args := append([]string{
		"kube-apiserver", "--etcd-servers=http://" + etcd, "--bind-address=" + ip, "--advertise-address=" + ip,
		"--tls-cert-file=" + c.pem("apiserver"), "--tls-private-key-file=" + c.pem("apiserver"), "--client-ca-file=" + c.pem("ca"),
		"--kubelet-client-certificate=" + c.pem("admin"), "--kubelet-client-key=" + c.pem("admin"), "--kubelet-preferred-address-types=InternalIP",
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--service-cluster-ip-range=" + serviceIP + "/24",
		"--service-account-key-file=" + c.pem("tokens"), "--service-account-signing-key-file=" + c.pem("tokens"),
		"--service-account-issuer=https://lab.invalid",
	}, extra...)
	if c.release.Minor < 20 {
		args = append(args, "--insecure-port=0")
	}
	server, err := c.Control.Spawn(name, args...)
	if err != nil {
		return nil, err
	}
	return server, server.await(ctx, func(ctx context.Context) error { return c.ping(ctx, ip+":6443", "/readyz") })
}

func (c *Cluster) startHAProxy(name, config string) (*Daemon, error) {
	path := c.Control.path(name + ".cfg")
	if err := write(path, haproxyDefaults+config); err != nil {
		return nil, err
	}
	return c.Control.Spawn(name, "haproxy", "-db", "-f", path)
}
