package fault

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/vm"
)

// In the faults of this file, the worker's own kernel drops its packets to the load balancer, or the answers.

// AbsentGateway is an address that no host of the lab has.
const AbsentGateway = cluster.Subnet + "99"

var balancerPort = netip.MustParseAddrPort(cluster.LoadBalancer).Port()

// BlockInFirewall adds a rule, in the table "hardening", that drops the packets on their way out.
func BlockInFirewall(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	return undoBy(w, "nft delete table inet hardening"),
		w.Script(ctx, "nft 'table inet hardening { chain out { type filter hook output priority 0; tcp dport %d drop; }; }'", balancerPort)
}

// ReloadFirewall drops the packets for a while. An nftables timeout ends it, so a busy machine cannot prolong it.
func ReloadFirewall(ctx context.Context, w *cluster.Worker, takes time.Duration) error {
	return w.Script(ctx, `nft 'table inet reload { set closed { type inet_service; flags timeout; elements = { %d timeout %dms }; };
		chain out { type filter hook output priority 0; tcp dport @closed drop; }; }'`, balancerPort, takes.Milliseconds())
}

// BlockWithBPF attaches a BPF program to eth0's egress that drops the packets.
func BlockWithBPF(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	// The program loads the destination port, and returns TC_ACT_SHOT if it matches.
	return undoBy(w, "tc qdisc delete dev eth0 clsact"), w.Script(ctx, `
		tc qdisc add dev eth0 clsact
		tc filter add dev eth0 egress protocol ip bpf direct-action bytecode '4,40 0 0 36,21 0 1 %d,6 0 0 2,6 0 0 0'`, balancerPort)
}

// RouteByAbsentGateway sends the packets to a next hop that does not answer ARP.
func RouteByAbsentGateway(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	return undoBy(w, "ip route delete "+cluster.FloatingIP), w.Script(ctx, "ip route add %s via %s", cluster.FloatingIP, AbsentGateway)
}

// AnswerByAnotherLink has the answers arrive on a second interface, eth1, where a strict rp_filter drops them.
func AnswerByAnotherLink(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	address := secondAddress(w, 1)
	if err := errors.Join(
		w.Script(ctx, "ip link add eth1 link eth0 address %s type macvlan", cluster.MACOf(address)),
		w.Cluster.Control.Script(ctx, "ip neighbour replace %s lladdr %s dev lab0", address, cluster.MACOf(address)),
	); err != nil {
		return nil, err
	}
	return answerByEth1(ctx, w, address, "lab0")
}

// AnswerByAnUnusedLink is like AnswerByAnotherLink, but the load balancer has yet to learn eth1's MAC address, and rp_filter
// ignores its ARP requests. The worker must not be under QEMU.
func AnswerByAnUnusedLink(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	control, port := w.Cluster.Control, "back"+ownPort(w, 0)
	if err := control.Connect(ctx, w.Host, "eth1"); err != nil {
		return nil, err
	}
	if err := control.Script(ctx, "ip link set eth0 name %s up", port); err != nil {
		return nil, err
	}
	return answerByEth1(ctx, w, secondAddress(w, 2), port)
}

// secondAddress gives the worker an address in one of several other networks.
func secondAddress(w *cluster.Worker, network int) string {
	return fmt.Sprintf("10.76.%d.%s", network, ownPort(w, 0))
}

// answerByEth1 takes the worker's address there, and the control plane's device that leads to it.
func answerByEth1(ctx context.Context, w *cluster.Worker, address, device string) (lab.Undo, error) {
	control, table := w.Cluster.Control, ownPort(w, 1000)
	rule := fmt.Sprintf("from %s to %s table %s", cluster.FloatingIP, w.IP, table)
	undo := func(ctx context.Context) error {
		return errors.Join(control.Script(ctx, "ip rule delete %s", rule), w.Script(ctx, "ip link delete eth1"))
	}
	if err := w.Script(ctx, `
		echo 1 >/proc/sys/net/ipv4/conf/eth1/rp_filter
		echo 0 >/proc/sys/net/ipv4/conf/all/rp_filter
		ip address add %s/24 dev eth1
		ip link set eth1 up`, address); err != nil {
		return nil, err
	}
	return undo, control.Script(ctx, "ip route replace %s via %s dev %s onlink table %s; ip rule add %s", w.IP, address, device, table, rule)
}

// FillConntrack leaves no room in the conntrack table, and ends the kubelet's connections. The loopback and the lab's shell
// are spared. The limit is the whole kernel's, so this needs a worker that is a whole machine.
func FillConntrack(ctx context.Context, n *vm.Node) (lab.Undo, error) {
	const limit = "/proc/sys/net/netfilter/nf_conntrack_max"
	return undoBy(n.Worker, "cat /run/conntrack-limit >"+limit+"; nft delete table ip spared"), n.Worker.Script(ctx, `
		nft 'table ip spared {
			chain in { type filter hook prerouting priority raw; iif lo notrack; tcp dport %[1]s notrack; }
			chain out { type filter hook output priority raw; oif lo notrack; tcp sport %[1]s notrack; }
		}'
		cat %[2]s >/run/conntrack-limit
		echo 1 >%[2]s
		ss --kill --tcp dst %[3]s`, vm.ShellPort, limit, cluster.LoadBalancer)
}
