package apiserver

import (
	"cmp"
	"fmt"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// dropClause names what drops the packets. here is "this node" or "this host".
func dropClause(drop facts.Drop, here string) string {
	var culprit string
	switch drop.Cause {
	case facts.DropRPFilter:
		return fmt.Sprintf("the answers do arrive, on %s, where rp_filter drops them, and the route out is by %s", drop.Interface, wayOut(drop))
	case facts.DropRPFilterARP:
		return fmt.Sprintf("the answers come back on %s, where rp_filter drops them from the ARP request on, and the route out is by %s", drop.Interface, wayOut(drop))
	case facts.DropNoNeighbour:
		protocol := "ARP"
		if drop.NextHop.Is6() {
			protocol = "neighbour discovery"
		}
		return fmt.Sprintf("the next hop %s does not answer %s on %s, so the packets cannot leave %s", drop.NextHop, protocol, wayOut(drop), here)
	case facts.DropConntrackFull:
		return fmt.Sprintf("%s's conntrack table is full (nf_conntrack_max is %d), so it drops the packets of new connections", here, drop.Conntrack)
	case facts.DropNeighbourTableFull:
		return here + "'s neighbour table is full, so it drops the packets"
	case facts.DropBadChecksum:
		return "the answers do arrive, but with bad checksums"
	case facts.DropNetfilter:
		culprit = here + "'s netfilter"
	case facts.DropTrafficControl:
		culprit = "a tc filter or BPF program of " + here
	case facts.DropXDP:
		culprit = "an XDP program of " + here
	case facts.DropSocketProgram:
		culprit = "a cgroup's BPF program on " + here
	case facts.DropFullQueue:
		culprit = "a full queue of " + here
	case facts.DropIPsecPolicy:
		culprit = here + "'s IPsec policy"
	default:
		culprit = here + "'s kernel"
	}
	switch {
	case drop.Inbound:
		return fmt.Sprintf("the answers do arrive, on %s, where %s drops them", drop.Interface, culprit)
	case drop.Cause == facts.DropTrafficControl, drop.Cause == facts.DropFullQueue:
		return fmt.Sprintf("%s drops the packets on their way out by %s", culprit, drop.Interface)
	default:
		return culprit + " drops the packets on their way out"
	}
}

func wayOut(drop facts.Drop) string { return cmp.Or(drop.Way.Interface, "no interface") }

// listDropRules covers nftables and the older iptables. It does without grep, since redaction hides the value of a flag.
const listDropRules = `(nft -a list ruleset; iptables-save -c; ip6tables-save -c) | awk '/table|chain|drop|reject|DROP|REJECT/'`

// DropAdvice completes "Next: ...", and returns the command in it. No command changes anything.
func DropAdvice(drop facts.Drop) (next, command string) {
	device := rule.Shell(drop.Interface)
	switch drop.Cause {
	case facts.DropNetfilter:
		next, command = "find the rule, in output or postrouting", listDropRules
		if drop.Inbound {
			next = "find the rule, in prerouting or input"
		}
	case facts.DropConntrackFull:
		next, command = "find what makes so many connections, or raise the limit", "sysctl net.netfilter.nf_conntrack_count net.netfilter.nf_conntrack_max"
	case facts.DropRPFilter, facts.DropRPFilterARP:
		next = fmt.Sprintf("route both directions by the same interface, or set rp_filter to 2 on %s", drop.Interface)
		command = "grep . /proc/sys/net/ipv4/conf/*/rp_filter"
	case facts.DropNoNeighbour:
		next, command = "check that some machine holds that address, and the link and VLAN to it", "ip neighbour show "+drop.NextHop.String()
	case facts.DropNeighbourTableFull:
		next, command = "raise the table's limit", "sysctl net.ipv4.neigh.default.gc_thresh3 net.ipv6.neigh.default.gc_thresh3"
	case facts.DropTrafficControl:
		side := "egress"
		if drop.Inbound {
			side = "ingress"
		}
		next, command = "find the filter or the program, which may be the CNI's", fmt.Sprintf("tc filter show dev %s %s; bpftool net show dev %[1]s", device, side)
	case facts.DropXDP:
		next, command = "find the program", "ip link show dev "+device
	case facts.DropSocketProgram:
		next, command = "find the program, which may be systemd's IPAddressDeny", "bpftool cgroup tree"
	case facts.DropFullQueue:
		next, command = "find what fills the link, or what limits it", "tc qdisc show dev "+device
	case facts.DropIPsecPolicy:
		next, command = "compare the policies of both ends", "ip xfrm policy"
	default:
		next, command = "check the device's errors and offloads, and any tunnel on the way", "cat /proc/net/dev"
	}
	return next + ": " + command, command
}

// packetsDie describes an outage whose packets this node's kernel drops.
func packetsDie(reason rule.Reason, p apiPath) outage {
	o := outage{reason, rule.Finding{Summary: "the kubelet cannot reach " + p.hop + ": " + p.fate.Clause("this node") + "."}}
	p.fate.blame(&o.Finding)
	return o
}
