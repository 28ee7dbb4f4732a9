package bpf

import (
	"errors"
	"strings"

	"github.com/cilium/ebpf/btf"
)

// DropCause is the part of the kernel that dropped a packet.
type DropCause uint8

// The causes.
const (
	// Netfilter is a rule of nftables or iptables, or connection tracking.
	Netfilter DropCause = iota + 1
	ReversePathFilter
	// NoNeighbour is a next hop that does not answer ARP or neighbour discovery.
	NoNeighbour
	NeighbourTableFull
	TrafficControl
	// XDP covers only programs in generic mode. A driver drops a packet before the kernel knows of it.
	XDP
	// SocketProgram is a cgroup's BPF program, or a socket's filter.
	SocketProgram
	FullQueue
	IPsecPolicy
	BadChecksum
)

// causeOf takes the name of one of the kernel's reasons. It gives 0 for those that do no harm, such as a duplicate.
func causeOf(reason string) DropCause {
	switch strings.TrimPrefix(reason, "SKB_DROP_REASON_") {
	case "NETFILTER_DROP":
		return Netfilter
	case "IP_RPFILTER":
		return ReversePathFilter
	case "NEIGH_FAILED", "NEIGH_QUEUEFULL":
		return NoNeighbour
	case "NEIGH_CREATEFAIL":
		return NeighbourTableFull
	case "TC_EGRESS", "TC_INGRESS", "TC_CHAIN_NOTFOUND", "TC_RECLASSIFY_LOOP":
		return TrafficControl
	case "XDP":
		return XDP
	case "BPF_CGROUP_EGRESS", "SOCKET_FILTER":
		return SocketProgram
	case "QDISC_DROP", "CPU_BACKLOG":
		return FullQueue
	case "XFRM_POLICY":
		return IPsecPolicy
	case "IP_CSUM", "TCP_CSUM":
		return BadChecksum
	default:
		return 0
	}
}

// ErrNoDropReasons is the error of a kernel that does not say why it drops a packet.
var ErrNoDropReasons = errors.New("this kernel does not say why it drops a packet, which needs Linux 5.18")

// causeTable is indexed by the kernel's numbers for its reasons, which change between versions.
type causeTable [256]DropCause

func readCauses(kernel *btf.Spec) (table causeTable, err error) {
	var reasons *btf.Enum
	if err := kernel.TypeByName("skb_drop_reason", &reasons); errors.Is(err, btf.ErrNotFound) {
		return table, ErrNoDropReasons
	} else if err != nil {
		return table, err
	}
	// The first kernel to have reasons has none for a firewall's drops.
	err = ErrNoDropReasons
	for _, reason := range reasons.Values {
		if cause := causeOf(reason.Name); cause != 0 && reason.Value < uint64(len(table)) {
			if table[reason.Value] = cause; cause == Netfilter {
				err = nil
			}
		}
	}
	return table, err
}
