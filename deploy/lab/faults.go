package lab

import (
	"context"
	"fmt"
	"net"
	"syscall"

	corev1 "k8s.io/api/core/v1"
)

// A Mend ends the fault that returned it.
type Mend func(context.Context) error

// DropKubeletTraffic makes the load balancer ignore this worker. Its other routes to the apiserver still work.
func (w *Worker) DropKubeletTraffic(ctx context.Context) (Mend, error) {
	control, table := w.cluster.Control, "drop-"+w.Name
	mend := func(ctx context.Context) error { return control.script(ctx, "nft delete table ip %s", table) }
	return mend, control.script(ctx, "nft 'table ip %s { chain in { type filter hook input priority 0; ip saddr %s ip daddr %s drop; }; }'",
		table, w.IP, floatingIP)
}

// LagAuthorizer gives the cluster a second apiserver that hears of no new pod,
// and restarts the kubelet behind a proxy that sends it the lookups of volumes.
// The kubelet still learns of its pods from the first. It works once in a cluster.
func (w *Worker) LagAuthorizer(ctx context.Context) (Mend, error) {
	const etcdRelay, frontend = "127.0.0.1:2479", floatingIP + ":8444"
	c := w.cluster
	c.say("Starting a second apiserver, and freezing its view of pods")
	relay, err := c.startHAProxy("etcd-relay", fmt.Sprintf("listen etcd\n\tbind %s\n\tserver etcd %s\n", etcdRelay, etcdAddress))
	if err != nil {
		return nil, err
	}
	if err := c.startAPIServer(ctx, "lagging-apiserver", laggingIP, "--etcd-servers-overrides=/pods#http://"+etcdRelay); err != nil {
		return nil, err
	}

	// To route by path, the proxy ends the kubelet's TLS, and goes on with the kubelet's certificate.
	asKubelet := fmt.Sprintf("ssl ca-file %s crt %s", c.pem("ca"), c.pem(w.user()))
	proxy, err := c.startHAProxy("lookup-router", fmt.Sprintf(`	mode http
frontend kubelet
	bind %s ssl crt %s alpn h2,http/1.1
	use_backend lagging if { path_reg /(configmaps|secrets|persistentvolumeclaims|persistentvolumes) }
	default_backend current
backend current
	server current %s %[5]s
backend lagging
	server lagging %[4]s %[5]s
`, frontend, c.pem("apiserver"), apiServerAddress, net.JoinHostPort(laggingIP, "6443"), asKubelet))
	if err != nil {
		return nil, err
	}
	if err := proxy.await(ctx, func(ctx context.Context) error { return c.ping(ctx, frontend, "/version") }); err != nil {
		return nil, err
	}
	if err := c.pointKubeconfig(w.user(), frontend); err != nil {
		return nil, err
	}
	if err := w.RestartKubelet(ctx); err != nil {
		return nil, err
	}
	mend := func(context.Context) error { return relay.cmd.Process.Signal(syscall.SIGCONT) }
	return mend, relay.cmd.Process.Signal(syscall.SIGSTOP)
}

// StartClients creates two pods that need the API to mount their volumes: db-0 has a claim, and web-0 a ConfigMap.
func (w *Worker) StartClients(ctx context.Context) error {
	claim, err := w.Claim(ctx, "db", corev1.PersistentVolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/db", Type: new(corev1.HostPathDirectoryOrCreate)},
	})
	if err != nil {
		return err
	}
	configMap, config := w.ConfigMap("web")
	return w.cluster.Create(ctx, configMap, w.Pod("db-0", claim), w.Pod("web-0", config))
}
