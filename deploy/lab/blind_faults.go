package lab

import (
	"context"
	"fmt"
	"net"
	"syscall"
)

// freeze stops a daemon with SIGSTOP. Its kernel still takes connections and data.
func (d *Daemon) freeze() (Mend, error) {
	return func(context.Context) error { return d.cmd.Process.Signal(syscall.SIGCONT) }, d.cmd.Process.Signal(syscall.SIGSTOP)
}

// StopJournald sends journald SIGSTOP.
func (w *Worker) StopJournald(context.Context) (Mend, error) { return w.journald.freeze() }

// HangJournald freezes journald's cgroup. It then reads nothing and is not stopped, as when it waits for a dead disk.
func (w *Worker) HangJournald(ctx context.Context) (Mend, error) {
	const set = `unit=system.slice/systemd-journald.service
		cd /sys/fs/cgroup
		if [ -d freezer ]; then
			mkdir -p freezer/journald
			cat systemd/$unit/cgroup.procs >freezer/journald/cgroup.procs
			echo %s >freezer/journald/freezer.state
		else
			echo %d >$unit/cgroup.freeze
		fi`
	return func(ctx context.Context) error { return w.script(ctx, set, "THAWED", 0) }, w.script(ctx, set, "FROZEN", 1)
}

// Gateway is a load balancer for one worker's agent. It ends TLS, and goes on with an administrator's certificate.
type Gateway struct {
	// Address is the one to connect to.
	Address string

	proxy Proxy
	// podsRelay carries its requests for pods.
	podsRelay *Daemon
}

// StartGateway starts one that passes everything on.
func (w *Worker) StartGateway(ctx context.Context) (_ *Gateway, err error) {
	relay := "127.0.0.1:" + w.ownPort(10000)
	g := &Gateway{Address: net.JoinHostPort(floatingIP, w.ownPort(10500))}
	g.proxy = Proxy{Address: g.Address, worker: w, resources: "pods", divertTo: relay}
	if g.podsRelay, err = w.cluster.startHAProxy("pods-relay-"+w.Name, fmt.Sprintf("listen relay\n\tbind %s\n\tserver main %s\n", relay, apiServerAddress)); err != nil {
		return nil, err
	}
	return g, g.restart(ctx, "")
}

func (g *Gateway) restart(ctx context.Context, rule string) error {
	c := g.proxy.worker.cluster
	return g.proxy.restart(ctx, c.pem("apiserver"), c.pem("admin"), rule)
}

// GiveOnlyVersion makes the gateway answer all but /version with a status, or with 0 not at all.
func (g *Gateway) GiveOnlyVersion(ctx context.Context, status int) error {
	if status == 0 {
		return g.restart(ctx, "timeout tarpit 1h\n\thttp-request tarpit unless { path /version }")
	}
	return g.restart(ctx, fmt.Sprintf("http-request deny deny_status %d unless { path /version }", status))
}

// StallPods holds back the answers about pods. The connection that they share with all others stays alive.
func (g *Gateway) StallPods(context.Context) (Mend, error) { return g.podsRelay.freeze() }

// OwnAPIServer restarts the kubelet with an apiserver to itself, which is no endpoint of the Service "kubernetes".
// loseEtcd freezes that apiserver's way to etcd. One worker of a cluster can have one.
func (w *Worker) OwnAPIServer(ctx context.Context) (address string, loseEtcd func(context.Context) (Mend, error), err error) {
	const etcdRelay = "127.0.0.1:2579"
	c := w.cluster
	relay, err := c.startHAProxy("own-etcd-relay", fmt.Sprintf("listen etcd\n\tbind %s\n\tserver etcd %s\n", etcdRelay, etcdAddress))
	if err != nil {
		return "", nil, err
	}
	if _, err := c.startAPIServer(ctx, "own-apiserver", floatingIP, etcdRelay, "--endpoint-reconciler-type=none"); err != nil {
		return "", nil, err
	}
	address = net.JoinHostPort(floatingIP, "6443")
	return address, func(context.Context) (Mend, error) { return relay.freeze() }, w.pointKubelet(ctx, address)
}
