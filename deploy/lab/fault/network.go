package fault

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// filterTCP is filter for one IP:PORT.
func filterTCP(ctx context.Context, w *cluster.Worker, address, rule string) (lab.Undo, error) {
	to := netip.MustParseAddrPort(address)
	return filter(ctx, w, to.Addr().String(), fmt.Sprintf("tcp dport %d %s", to.Port(), rule))
}

// RefuseKubeletTraffic makes the load balancer reset this worker's connections, as if nothing listened.
func RefuseKubeletTraffic(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	return filterTCP(ctx, w, cluster.LoadBalancer, "reject with tcp reset")
}

// DropHalfOfNewFlows makes the load balancer ignore the connects from half of this worker's ports.
func DropHalfOfNewFlows(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	return filterTCP(ctx, w, cluster.LoadBalancer, "tcp flags syn tcp sport & 2 == 2 drop") // Linux prefers even ports.
}

// MoveFloatingIP makes the load balancer ignore this worker for a while. An nftables timeout ends it, so a busy machine cannot prolong it.
func MoveFloatingIP(ctx context.Context, w *cluster.Worker, away time.Duration) error {
	return w.Cluster.Control.Script(ctx, `nft 'table ip move-%s { set away { type ipv4_addr; flags timeout; elements = { %s timeout %dms }; };
		chain in { type filter hook input priority 0; ip saddr @away ip daddr %s drop; }; }'`, w.Name, w.IP, away.Milliseconds(), cluster.FloatingIP)
}

// RemoveRoute takes away this worker's route to the load balancer.
func RemoveRoute(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	undo := func(ctx context.Context) error {
		return w.Script(ctx, "ip route delete unreachable %s", cluster.FloatingIP)
	}
	return undo, w.Script(ctx, "ip route add unreachable %s", cluster.FloatingIP)
}

// ForgetKubeletConnection makes the load balancer ignore the kubelet's open connections, and take new ones.
// It first restarts the kubelet without HTTP/2 pings, as before 1.19.5, so that the outage lasts until the undo restarts it again.
// A 1.17 kubelet ends it by itself, after more than a minute.
func ForgetKubeletConnection(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	w.Env = append(w.Env, "HTTP2_READ_IDLE_TIMEOUT_SECONDS=0")
	if err := restartWithRareStatus(ctx, w); err != nil {
		return nil, err
	}
	unfilter, err := dropKubeletsFlows(ctx, w)
	return func(ctx context.Context) error { return errors.Join(w.RestartKubelet(ctx), unfilter(ctx)) }, err
}

// DropHalfOfFlows makes the load balancer ignore half of this worker's new connections, and those that the kubelet has open.
func DropHalfOfFlows(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	undoNew, err := DropHalfOfNewFlows(ctx, w)
	if err != nil {
		return nil, err
	}
	undoOpen, err := dropKubeletsFlows(ctx, w)
	return func(ctx context.Context) error { return errors.Join(undoNew(ctx), undoOpen(ctx)) }, err
}

func dropKubeletsFlows(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	var ports []string
	if err := lab.Await(ctx, func(ctx context.Context) error {
		sockets, err := w.Run(ctx, "ss", "--no-header", "--tcp", "--numeric", "--processes", "state", "established", "dst", cluster.LoadBalancer)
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
	return filterTCP(ctx, w, cluster.LoadBalancer, "tcp sport { "+strings.Join(ports, ", ")+" } drop")
}

// restartWithRareStatus spaces out the status updates of a 1.17 kubelet, which closes its connections when two of those have failed.
// It waits for the first update, since a kubelet that starts may replace its first connection.
func restartWithRareStatus(ctx context.Context, w *cluster.Worker) error {
	flags, restarted := w.KubeletFlags, time.Now().Truncate(time.Second)
	defer func() { w.KubeletFlags = flags }()
	if w.Cluster.Release.Minor <= 17 {
		w.KubeletFlags = append(slices.Clip(flags), "--node-status-update-frequency=1m")
	}
	if err := w.RestartKubelet(ctx); err != nil {
		return err
	}
	return lab.Await(ctx, func(ctx context.Context) error {
		ready, err := w.Condition(ctx, corev1.NodeReady)
		if err == nil && (ready.Status != corev1.ConditionTrue || ready.LastHeartbeatTime.Time.Before(restarted)) {
			return errors.New("the new kubelet has not said that it is Ready")
		}
		return err
	})
}

// MisnameAPIServer restarts the kubelet with a name for the apiserver that does not resolve.
func MisnameAPIServer(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	if err := w.Script(ctx, "echo nameserver 127.0.0.1 >/run/resolv.conf; mount --bind /run/resolv.conf /etc/resolv.conf"); err != nil {
		return nil, err
	}
	return func(ctx context.Context) error { return w.PointKubelet(ctx, cluster.LoadBalancer) }, w.PointKubelet(ctx, "apiserver.invalid:8443")
}

// LoseOneEndpoint spreads this worker's connects to the Service IP over two apiservers, and has the second ignore them.
func LoseOneEndpoint(ctx context.Context, w *cluster.Worker) (lost string, undo lab.Undo, err error) {
	if lost, err = w.Cluster.SecondAPIServer(ctx); err != nil {
		return "", nil, err
	}
	if err := w.Script(ctx, "nft 'insert rule ip services out ip daddr %s tcp dport 443 numgen inc mod 2 == 0 dnat to %s'", cluster.ServiceIP, lost); err != nil {
		return "", nil, err
	}
	undo, err = filterTCP(ctx, w, lost, "drop")
	return lost, undo, err
}

// DropKubeletTraffic makes the load balancer ignore this worker. Its other routes to the apiserver still work.
func DropKubeletTraffic(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	return filter(ctx, w, cluster.FloatingIP, "drop")
}

// CutOff makes every address of the control plane ignore this worker.
func CutOff(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	return filter(ctx, w, cluster.Subnet+"0/24", "drop")
}

// Isolate is like CutOff, but drops packets in both directions and cannot be undone. After CutOff alone,
// the kubelet's open watches still deliver changes, such as a pod's deletion.
func Isolate(ctx context.Context, w *cluster.Worker) error {
	if _, err := CutOff(ctx, w); err != nil {
		return err
	}
	return w.Script(ctx, "nft 'table ip isolate { chain in { type filter hook input priority 0; iifname eth0 drop; }; }'")
}

// HideSecondAPIServer makes the second apiserver ignore this worker, which can still reach it through a proxy.
func HideSecondAPIServer(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	return filter(ctx, w, cluster.SecondAPIServerIP, "drop")
}

// tables counts the nftables tables that filter has made, to name them.
var tables atomic.Int32

// filter applies an nftables rule, on the control plane, to this worker's packets to an IP address or a prefix.
func filter(ctx context.Context, w *cluster.Worker, destination, rule string) (lab.Undo, error) {
	control, table := w.Cluster.Control, fmt.Sprintf("%s-%d", w.Name, tables.Add(1))
	undo := func(ctx context.Context) error { return control.Script(ctx, "nft delete table ip %s", table) }
	return undo, control.Script(ctx, "nft 'table ip %s { chain in { type filter hook input priority 0; ip saddr %s ip daddr %s %s; }; }'",
		table, w.IP, destination, rule)
}
