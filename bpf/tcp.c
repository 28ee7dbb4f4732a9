// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
//go:build ignore

// Reports the outcome of each TCP connect to chosen addresses, and the connections
// to them that retransmit. Nothing about another address reaches user space.

#include "targets.h"

// The kernel offers the helpers that read its memory only to GPL-compatible programs.
char LICENSE[] SEC("license") = "GPL";

#define MAX_PID_NS_DEPTH 8

// What is known of a socket only at its connect(): later transitions run in other tasks.
struct origin {
	__u64 start_ns;
	__u32 pid;
	__u32 syn_retransmits;
	__u8 comm[16];
};

enum kind {
	CONNECT_HANGING = 1,
	CONNECT_FAILED,
	CONNECTED,
	RETRANSMIT,
};

struct event {
	__u64 time_ns;
	__u64 inode;
	struct origin origin; // Zero if the connect was not seen.
	struct endpoint src, dst;
	enum kind kind;
	__u32 err;
	__u32 retransmits;
	__u32 other_net_ns; // Zero in the loader's.
};

// The loader's pid namespace, by inode number.
const volatile __u32 pid_ns;

__u64 lost_events;
__u64 lost_origins;

// The function that TCP's timer for resends calls. It is learned from the first socket that connects or closes.
__u64 tcp_timer_function;

// LRU, so that an entry whose close was missed cannot hold a slot for ever.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, __u64);
	__type(value, struct origin);
} origins SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 128 * 1024);
	__type(value, struct event);
} events SEC(".maps");

static __always_inline __u32 other_net_ns(struct sock *sk)
{
	__u32 inum = BPF_CORE_READ(sk, __sk_common.skc_net.net, ns.inum);

	return inum == net_ns ? 0 : inum;
}

// traced fills dst, which must be zeroed, and says whether sk is of interest.
static __always_inline int traced(struct sock *sk, struct endpoint *dst)
{
	return BPF_CORE_READ(sk, sk_protocol) == IPPROTO_TCP && has_target(sk, dst);
}

// visible_pid gives a process's id in pid_ns, or 0 if it is outside that namespace.
static __always_inline __u32 visible_pid(struct task_struct *leader)
{
	struct pid *pid = BPF_CORE_READ(leader, thread_pid);
	unsigned int level = BPF_CORE_READ(pid, level);
	void *numbers = (void *)pid + bpf_core_field_offset(struct pid, numbers);

	for (unsigned int i = 0; i < MAX_PID_NS_DEPTH && i <= level; i++) {
		struct upid *upid = numbers + i * bpf_core_type_size(struct upid);

		if (BPF_CORE_READ(upid, ns, ns.inum) == pid_ns)
			return BPF_CORE_READ(upid, nr);
	}
	return 0;
}

static __always_inline void remember_origin(struct sock *sk)
{
	__u64 key = (__u64)sk;
	struct task_struct *task = (struct task_struct *)bpf_get_current_task();
	struct task_struct *leader = BPF_CORE_READ(task, group_leader);
	struct origin origin = {.start_ns = bpf_ktime_get_ns(), .pid = visible_pid(leader)};

	// Nodes that share a kernel, as kind's do, each have a pid namespace that holds all their pods.
	if (!origin.pid && other_net_ns(sk)) {
		bpf_map_delete_elem(&origins, &key);
		return;
	}
	bpf_core_read(origin.comm, sizeof(origin.comm), &leader->comm);
	if (bpf_map_update_elem(&origins, &key, &origin, BPF_ANY))
		__sync_fetch_and_add(&lost_origins, 1);
}

static __always_inline void emit(enum kind kind, struct sock *sk, struct endpoint *dst,
				 struct origin *origin, __u32 retransmits)
{
	struct event *e = bpf_ringbuf_reserve(&events, sizeof(*e), 0);

	if (!e) {
		__sync_fetch_and_add(&lost_events, 1);
		return;
	}
	__builtin_memset(e, 0, sizeof(*e));
	e->kind = kind;
	e->time_ns = bpf_ktime_get_ns();
	e->err = BPF_CORE_READ(sk, sk_err);
	e->retransmits = retransmits;
	e->other_net_ns = other_net_ns(sk);
	e->inode = BPF_CORE_READ(sk, sk_socket, file, f_inode, i_ino);
	e->dst = *dst;
	// skc_num is already cleared when a close is traced; inet_sport is not.
	e->src.port = BPF_CORE_READ((struct inet_sock *)sk, inet_sport);
	read_local_address(sk, &e->src);
	if (origin)
		e->origin = *origin;
	bpf_ringbuf_submit(e, 0);
}

static __always_inline __u32 timer_offset(void)
{
	if (bpf_core_field_exists(struct sock, tcp_retransmit_timer))
		return bpf_core_field_offset(struct sock, tcp_retransmit_timer);
	if (bpf_core_field_exists(struct inet_connection_sock, icsk_retransmit_timer))
		return bpf_core_field_offset(struct inet_connection_sock, icsk_retransmit_timer);
	return 0;
}

static __always_inline void learn_timer_function(struct sock *sk)
{
	struct timer_list *timer = (void *)sk + timer_offset();

	if (!tcp_timer_function && timer_offset() && sk->sk_protocol == IPPROTO_TCP)
		tcp_timer_function = (__u64)BPF_CORE_READ(timer, function);
}

// emit_hanging reports each timeout of a SYN once, though two programs may see it.
static __always_inline void emit_hanging(struct sock *sk, struct endpoint *dst, struct origin *origin, __u32 timeouts)
{
	if (origin) {
		if (timeouts <= origin->syn_retransmits)
			return;
		origin->syn_retransmits = timeouts;
	}
	emit(CONNECT_HANGING, sk, dst, origin, timeouts);
}

SEC("tp_btf/inet_sock_set_state")
int BPF_PROG(on_set_state, struct sock *sk, int from, int to)
{
	struct endpoint dst = {};
	__u64 key = (__u64)sk;

	if (to != TCP_SYN_SENT && from != TCP_SYN_SENT && to != TCP_CLOSE)
		return 0;
	learn_timer_function(sk);
	if (!traced(sk, &dst))
		return 0;
	if (to == TCP_SYN_SENT) {
		remember_origin(sk);
		return 0;
	}

	struct origin *origin = bpf_map_lookup_elem(&origins, &key);
	__u32 retransmits = origin ? origin->syn_retransmits : 0;

	if (!origin && other_net_ns(sk))
		return 0;
	// A caller that gives up closes with sk_err 0, so any such close is a failure.
	if (from == TCP_SYN_SENT && to == TCP_CLOSE)
		emit(CONNECT_FAILED, sk, &dst, origin, retransmits);
	else if (from == TCP_SYN_SENT)
		emit(CONNECTED, sk, &dst, origin, retransmits);
	if (to == TCP_CLOSE)
		bpf_map_delete_elem(&origins, &key);
	return 0;
}

SEC("tp_btf/tcp_retransmit_skb")
int BPF_PROG(on_retransmit, struct sock *sk)
{
	struct endpoint dst = {};
	__u64 key = (__u64)sk;

	if (!traced(sk, &dst))
		return 0;

	struct origin *origin = bpf_map_lookup_elem(&origins, &key);
	// Timeouts in a row. It stays 0 for the fast retransmits of a path that works.
	__u32 timeouts = BPF_CORE_READ((struct inet_connection_sock *)sk, icsk_retransmits);
	unsigned char state = sk->__sk_common.skc_state;

	if (other_net_ns(sk) && (!origin || state != TCP_SYN_SENT))
		return 0;
	if (state == TCP_SYN_SENT)
		emit_hanging(sk, &dst, origin, timeouts);
	else if (state == TCP_ESTABLISHED && timeouts)
		emit(RETRANSMIT, sk, &dst, origin, timeouts);
	return 0;
}

// on_timer sees the timeouts of packets that this host drops on their way out. TCP knows that those were not sent. It
// retries data as it probes a closed window, with no tracepoint, and older kernels do not trace a failed resend either.
SEC("tp_btf/timer_expire_entry")
int BPF_PROG(on_timer, struct timer_list *timer)
{
	if (!tcp_timer_function || (__u64)timer->function != tcp_timer_function)
		return 0;

	struct sock *sk = (void *)timer - timer_offset();
	struct inet_connection_sock *icsk = (void *)sk;
	__u8 pending = BPF_CORE_READ(icsk, icsk_pending);
	struct endpoint dst = {};
	__u64 key = (__u64)sk;

	// The timer is left to run out when its data has been acknowledged.
	if ((pending != ICSK_TIME_RETRANS && pending != ICSK_TIME_PROBE0) || !traced(sk, &dst))
		return 0;

	struct origin *origin = bpf_map_lookup_elem(&origins, &key);
	unsigned char state = BPF_CORE_READ(sk, __sk_common.skc_state);

	if (state == TCP_SYN_SENT && origin)
		emit_hanging(sk, &dst, origin, BPF_CORE_READ(icsk, icsk_retransmits) + 1);
	else if (state == TCP_ESTABLISHED && pending == ICSK_TIME_PROBE0 && !other_net_ns(sk) &&
		 BPF_CORE_READ((struct tcp_sock *)sk, snd_wnd))
		emit(RETRANSMIT, sk, &dst, origin, BPF_CORE_READ(icsk, icsk_probes_out) + 1);
	return 0;
}
