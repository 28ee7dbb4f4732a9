// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only

// The addresses that are traced, and how a socket is matched against them.

#pragma once

#include "kernel.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

// An IPv4 address is held in its IPv6-mapped form.
struct endpoint {
	__be32 addr[4];
	__be16 port;
	__u16 pad;
};

// The loader's network namespace, by inode number.
const volatile __u32 net_ns;

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 64);
	__type(key, struct endpoint);
	__type(value, __u8);
} targets SEC(".maps");

static __always_inline void map_v4(struct endpoint *e, __be32 addr)
{
	e->addr[2] = bpf_htonl(0xffff);
	e->addr[3] = addr;
}

// A kernel built without IPv6 lacks the fields, and the verifier must not reach them.
static __always_inline int is_v6(struct sock *sk)
{
	return bpf_core_field_exists(sk->__sk_common.skc_v6_daddr) && BPF_CORE_READ(sk, __sk_common.skc_family) == AF_INET6;
}

// has_target fills peer, which must be zeroed, and says whether it is a target.
static __always_inline int has_target(struct sock *sk, struct endpoint *peer)
{
	if (is_v6(sk))
		bpf_core_read(peer->addr, sizeof(peer->addr), &sk->__sk_common.skc_v6_daddr);
	else
		map_v4(peer, BPF_CORE_READ(sk, __sk_common.skc_daddr));
	peer->port = BPF_CORE_READ(sk, __sk_common.skc_dport);
	return bpf_map_lookup_elem(&targets, peer) != 0;
}

// read_local_address leaves the port as it is. The address must be zeroed.
static __always_inline void read_local_address(struct sock *sk, struct endpoint *local)
{
	if (is_v6(sk))
		bpf_core_read(local->addr, sizeof(local->addr), &sk->__sk_common.skc_v6_rcv_saddr);
	else
		map_v4(local, BPF_CORE_READ(sk, __sk_common.skc_rcv_saddr));
}
