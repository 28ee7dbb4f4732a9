package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// ServiceAddress is that of the Service "kubernetes".
const ServiceAddress = serviceIP + ":443"

// filterTCP is filter for one IP:PORT.
func (w *Worker) filterTCP(ctx context.Context, address, rule string) (Mend, error) {
	to := netip.MustParseAddrPort(address)
	return w.filter(ctx, to.Addr().String(), fmt.Sprintf("tcp dport %d %s", to.Port(), rule))
}

// RefuseKubeletTraffic makes the load balancer reset this worker's connections, as if nothing listened.
func (w *Worker) RefuseKubeletTraffic(ctx context.Context) (Mend, error) {
	return w.filterTCP(ctx, LoadBalancer, "reject with tcp reset")
}

// DropHalfOfNewFlows makes the load balancer ignore the connects from half of this worker's ports.
func (w *Worker) DropHalfOfNewFlows(ctx context.Context) (Mend, error) {
	return w.filterTCP(ctx, LoadBalancer, "tcp flags syn tcp sport & 2 == 2 drop") // Linux prefers even ports.
}

// MoveFloatingIP makes the load balancer ignore this worker for a while. The kernel keeps the time, however busy the machine is.
func (w *Worker) MoveFloatingIP(ctx context.Context, away time.Duration) error {
	return w.cluster.Control.script(ctx, `nft 'table ip move-%s { set away { type ipv4_addr; flags timeout; elements = { %s timeout %dms }; };
		chain in { type filter hook input priority 0; ip saddr @away ip daddr %s drop; }; }'`, w.Name, w.IP, away.Milliseconds(), floatingIP)
}

// RemoveRoute takes away this worker's route to the load balancer.
func (w *Worker) RemoveRoute(ctx context.Context) (Mend, error) {
	mend := func(ctx context.Context) error { return w.script(ctx, "ip route delete unreachable %s", floatingIP) }
	return mend, w.script(ctx, "ip route add unreachable %s", floatingIP)
}

// ForgetKubeletConnection makes the load balancer ignore the kubelet's open connections, and take new ones.
// It first restarts the kubelet without HTTP/2 pings, as before 1.19.5, so that only another restart mends it.
func (w *Worker) ForgetKubeletConnection(ctx context.Context) (Mend, error) {
	w.env = append(w.env, "HTTP2_READ_IDLE_TIMEOUT_SECONDS=0")
	if err := w.RestartKubelet(ctx); err != nil {
		return nil, err
	}
	var ports []string
	if err := Await(ctx, func(ctx context.Context) error {
		sockets, err := w.Run(ctx, "ss", "--no-header", "--tcp", "--numeric", "--processes", "state", "established", "dst", LoadBalancer)
		for line := range strings.Lines(sockets) {
			if strings.Contains(line, `"kubelet"`) {
				_, port, _ := net.SplitHostPort(strings.Fields(line)[2])
				ports = append(ports, port)
			}
		}
		if len(ports) == 0 {
			return errors.Join(err, errors.New("the kubelet has not connected"))
		}
		return nil
	}); err != nil {
		return nil, err
	}
	unfilter, err := w.filterTCP(ctx, LoadBalancer, "tcp sport { "+strings.Join(ports, ", ")+" } drop")
	return func(ctx context.Context) error { return errors.Join(w.RestartKubelet(ctx), unfilter(ctx)) }, err
}

// MisnameAPIServer restarts the kubelet with a name for the apiserver that does not resolve.
func (w *Worker) MisnameAPIServer(ctx context.Context) (Mend, error) {
	if err := w.script(ctx, "echo nameserver 127.0.0.1 >/run/resolv.conf; mount --bind /run/resolv.conf /etc/resolv.conf"); err != nil {
		return nil, err
	}
	return func(ctx context.Context) error { return w.pointKubelet(ctx, LoadBalancer) }, w.pointKubelet(ctx, "apiserver.invalid:8443")
}

func (w *Worker) pointKubelet(ctx context.Context, server string) error {
	if err := w.cluster.pointKubeconfig(w.user(), server); err != nil {
		return err
	}
	return w.RestartKubelet(ctx)
}

// LoseOneEndpoint spreads this worker's connects to the Service IP over two apiservers, and has the second ignore them.
func (w *Worker) LoseOneEndpoint(ctx context.Context) (lost string, mend Mend, err error) {
	if lost, err = w.cluster.SecondAPIServer(ctx); err != nil {
		return "", nil, err
	}
	if err := w.script(ctx, "nft 'insert rule ip services out ip daddr %s tcp dport 443 numgen inc mod 2 == 0 dnat to %s'", serviceIP, lost); err != nil {
		return "", nil, err
	}
	mend, err = w.filterTCP(ctx, lost, "drop")
	return lost, mend, err
}

// connectLoop gives up each connect after 3 s.
func connectLoop(busybox, address string) []string {
	host, port, _ := net.SplitHostPort(address)
	return []string{busybox, "sh", "-c", fmt.Sprintf("while :; do %s nc -w 3 %s %s </dev/null; %[1]s sleep 0.5; done", busybox, host, port)}
}

// KeepConnecting starts a process of the host, named busybox, that connects to an address again and again.
func (w *Worker) KeepConnecting(address string) (*Daemon, error) {
	return w.Spawn("client", connectLoop(busyboxPath, address)...)
}

// StartWalledPod runs a pod that keeps connecting to the Service IP, and drops its packets as a NetworkPolicy would.
// It must be the worker's only pod with a network of its own.
func (w *Worker) StartWalledPod(ctx context.Context, name string) error {
	pod := w.Pod(name, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	pod.Spec.Containers[0].Command = connectLoop("/bin/busybox", ServiceAddress)
	if err := w.cluster.Create(ctx, pod); err != nil {
		return err
	}
	if err := w.cluster.AwaitRunning(ctx, w.Name, name); err != nil {
		return err
	}
	return w.script(ctx, `
		nft 'table ip wall { chain in { type filter hook prerouting priority 0; iifname cni0 ip daddr %s drop; }; }'
		nsenter --net=$(echo /run/netns/cni-*) ip route add default via 10.78.0.1`, serviceIP)
}
