// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
//go:build ignore

// Records, for each connection of this network namespace to a target, the last packet that was
// handed to a device and the last that the kernel dropped. It sends no events: user space asks.

#include "targets.h"

char LICENSE[] SEC("license") = "GPL";

#define MAX_REASONS 256
// An answer acknowledges a sequence number within this distance of the last that was sent.
#define SEQUENCE_WINDOW (1 << 20)

enum { TCP_RST = 0x04, TCP_ACK = 0x10 };

struct sighting {
	__u64 last_ns;
	__u32 count;
	__u8 device[16];
};

struct flow {
	// They differ if the destination is translated, as a Service IP is.
	struct endpoint peer, wire_peer;
	__u32 sequence;
	struct sighting sent, dropped;
	__u8 next_hop[6]; // Zero unless the device is Ethernet.
	__u8 cause;
	__u8 inbound;
	__u8 untracked;
};

// The loader gives each of the kernel's drop reasons a cause, or 0 to ignore it.
const volatile __u8 causes[MAX_REASONS];

// Marks the low byte of each wire_peer's port, to reject most unrelated packets without a look-up.
__u8 peer_ports[256];

// The key is the connection's local end.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 512);
	__type(key, struct endpoint);
	__type(value, struct flow);
} flows SEC(".maps");

struct arp_request {
	__be32 sender, wanted;
};

// The IPv4 address of each wire_peer.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 128);
	__type(key, __be32);
	__type(value, __u8);
} peers SEC(".maps");

// The peers' ARP requests that were freed without a route.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 128);
	__type(key, struct arp_request);
	__type(value, struct sighting);
} ignored SEC(".maps");

struct arp_header {
	__u8 before[6];
	__be16 operation;
	__u8 sender_mac[6];
	__be32 sender;
	__u8 wanted_mac[6];
	__be32 wanted;
} __attribute__((packed));

struct tcp_header {
	__be16 source, destination;
	__be32 sequence, acknowledged;
	__u8 length, flags;
};

union headers {
	struct {
		__u8 version_and_length, before[8], protocol, checksum[2];
		__be32 source, destination;
		struct tcp_header tcp;
	} v4;
	struct {
		__u8 before[6], protocol, hops;
		__be32 source[4], destination[4];
		struct tcp_header tcp;
	} v6;
};

struct packet {
	struct endpoint source, destination;
	__u32 sequence, acknowledged;
	__u8 flags;
};

static __always_inline void take_tcp(struct packet *p, struct tcp_header *tcp)
{
	p->source.port = tcp->source;
	p->destination.port = tcp->destination;
	p->sequence = bpf_ntohl(tcp->sequence);
	p->acknowledged = bpf_ntohl(tcp->acknowledged);
	p->flags = tcp->flags;
}

// parse fills p, which must be zeroed, and says whether it is TCP. It passes over IP options and
// extension headers, and resets: firewalls drop stray ones as a matter of course.
static __always_inline int parse(struct sk_buff *skb, struct packet *p)
{
	union headers h;

	if (bpf_probe_read_kernel(&h, sizeof(h), skb->head + skb->network_header))
		return 0;
	if (h.v4.version_and_length == 0x45 && h.v4.protocol == IPPROTO_TCP) {
		map_v4(&p->source, h.v4.source);
		map_v4(&p->destination, h.v4.destination);
		take_tcp(p, &h.v4.tcp);
	} else if (h.v4.version_and_length >> 4 == 6 && h.v6.protocol == IPPROTO_TCP) {
		__builtin_memcpy(p->source.addr, h.v6.source, sizeof(h.v6.source));
		__builtin_memcpy(p->destination.addr, h.v6.destination, sizeof(h.v6.destination));
		take_tcp(p, &h.v6.tcp);
	} else {
		return 0;
	}
	return !(p->flags & TCP_RST);
}

static __always_inline int same(struct endpoint *a, struct endpoint *b)
{
	return !((a->addr[0] ^ b->addr[0]) | (a->addr[1] ^ b->addr[1]) | (a->addr[2] ^ b->addr[2]) |
		 (a->addr[3] ^ b->addr[3]) | (a->port ^ b->port));
}

static __always_inline __u8 *port_mark(__be16 port)
{
	return &peer_ports[bpf_ntohs(port) & 0xff];
}

// It lets a program read memory without a helper's call, which costs many times as much. Linux 6.2 has it.
extern void *bpf_rdonly_cast(const void *object, __u32 type) __ksym __attribute__((weak));

// has_marked_port is the first test of a packet that was received, and so the cost of a flood.
static __always_inline int has_marked_port(struct sk_buff *skb)
{
	void *transport = skb->head + skb->network_header + (skb->protocol == bpf_htons(ETH_P_IPV6) ? 40 : 20);
	__be16 ports[2];

	if (bpf_rdonly_cast) {
		struct tcphdr *tcp = bpf_rdonly_cast(transport, bpf_core_type_id_kernel(struct tcphdr));

		ports[0] = tcp->source;
		ports[1] = tcp->dest;
	} else if (bpf_probe_read_kernel(ports, sizeof(ports), transport)) {
		return 0;
	}
	return *port_mark(ports[0]) | *port_mark(ports[1]);
}

static __always_inline int is_foreign(struct net_device *dev)
{
	return dev && dev->nd_net.net->ns.inum != net_ns;
}

// sender_flow returns the flow of a packet that one of this namespace's sockets is sending, and begins it if need be.
// A pod's packets have no socket here, or one of another namespace.
static __always_inline struct flow *sender_flow(struct sk_buff *skb)
{
	struct sock *sk = skb->sk;

	if (!sk || sk->__sk_common.skc_net.net->ns.inum != net_ns)
		return 0;

	struct endpoint local = {.port = bpf_htons(sk->__sk_common.skc_num)};
	struct flow fresh = {};
	struct packet p = {};

	if (!has_target(sk, &fresh.peer) || !parse(skb, &p))
		return 0;
	read_local_address(sk, &local);

	struct flow *flow = bpf_map_lookup_elem(&flows, &local);

	if (!flow || !same(&flow->peer, &fresh.peer)) {
		bpf_map_update_elem(&flows, &local, &fresh, BPF_ANY);
		if (!(flow = bpf_map_lookup_elem(&flows, &local)))
			return 0;

		__u8 known = 1;

		bpf_map_update_elem(&peers, &p.destination.addr[3], &known, BPF_ANY);
	}
	flow->wire_peer = p.destination;
	flow->sequence = p.sequence;
	*port_mark(p.destination.port) = 1;
	return flow;
}

// known_flow checks the sequence number too, so that no pod can forge a packet of the host's connection.
static __always_inline struct flow *known_flow(struct endpoint *local, struct endpoint *peer, __u32 sequence)
{
	struct flow *flow = bpf_map_lookup_elem(&flows, local);

	if (!flow || sequence - flow->sequence + SEQUENCE_WINDOW > 2 * SEQUENCE_WINDOW)
		return 0;
	return same(peer, &flow->wire_peer) || same(peer, &flow->peer) ? flow : 0;
}

static __always_inline void note(struct sighting *s, struct net_device *dev)
{
	s->last_ns = bpf_ktime_get_ns();
	s->count++;
	if (dev)
		bpf_core_read(s->device, sizeof(s->device), &dev->name);
	else
		s->device[0] = 0;
}

SEC("tp_btf/net_dev_start_xmit")
int BPF_PROG(on_transmit, struct sk_buff *skb, struct net_device *dev)
{
	struct flow *flow;

	if (is_foreign(dev) || !(flow = sender_flow(skb)))
		return 0;
	note(&flow->sent, dev);
	if (dev->type == ARPHRD_ETHER)
		bpf_probe_read_kernel(flow->next_hop, sizeof(flow->next_hop), skb->data);
	else
		__builtin_memset(flow->next_hop, 0, sizeof(flow->next_hop));
	return 0;
}

SEC("tp_btf/kfree_skb")
int BPF_PROG(on_drop, struct sk_buff *skb, void *location, __u32 reason)
{
	__u64 index = reason;

	// Without the barrier, the compiler checks one copy of the index and uses another.
	barrier_var(index);
	if (index >= MAX_REASONS)
		return 0;

	__u8 cause = causes[index], inbound = 0;

	if (!cause || (skb->skb_iif && !has_marked_port(skb)))
		return 0;

	struct net_device *dev = skb->dev;
	struct flow *flow;

	if (is_foreign(dev))
		return 0;
	if (!skb->skb_iif) {
		flow = sender_flow(skb);
	} else {
		struct packet p = {};

		if (!dev || !parse(skb, &p))
			return 0;
		flow = p.flags & TCP_ACK ? known_flow(&p.destination, &p.source, p.acknowledged) : 0;
		inbound = flow != 0;
		// What is sent to a server on this host is received here too.
		if (!flow)
			flow = known_flow(&p.source, &p.destination, p.sequence);
	}
	if (!flow)
		return 0;
	note(&flow->dropped, dev);
	flow->cause = cause;
	flow->inbound = inbound;
	flow->untracked = bpf_core_field_exists(skb->_nfct) && !skb->_nfct;
	return 0;
}

// rp_filter applies to ARP too. A peer that must first ask for this host's address then never sends its answers, and the
// kernel frees its requests as if it had dealt with them.
SEC("tp_btf/consume_skb")
int BPF_PROG(on_consume, struct sk_buff *skb)
{
	if (skb->protocol != bpf_htons(ETH_P_ARP) || !skb->skb_iif || skb->_skb_refdst)
		return 0;

	struct net_device *dev = skb->dev;
	struct arp_header h;

	if (!dev || is_foreign(dev) || bpf_probe_read_kernel(&h, sizeof(h), skb->head + skb->network_header))
		return 0;

	struct arp_request request = {h.sender, h.wanted};
	struct sighting fresh = {}, *known;

	if (h.operation != bpf_htons(ARPOP_REQUEST) || !bpf_map_lookup_elem(&peers, &request.sender))
		return 0;
	if ((known = bpf_map_lookup_elem(&ignored, &request))) {
		note(known, dev);
		return 0;
	}
	note(&fresh, dev);
	bpf_map_update_elem(&ignored, &request, &fresh, BPF_ANY);
	return 0;
}
