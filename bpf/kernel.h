// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only

// The few kernel types that the programs read. They list only the fields in use:
// CO-RE finds each one's offset by name in the running kernel's BTF.

#pragma once

typedef unsigned char __u8;
typedef unsigned short __u16;
typedef unsigned int __u32;
typedef unsigned long long __u64;
typedef int __s32;
typedef long long __s64;
typedef __u16 __be16;
typedef __u32 __be32;
typedef __u32 __wsum;

// From the kernel's user API, so they never change.
enum { BPF_ANY = 0 };
enum { BPF_MAP_TYPE_HASH = 1, BPF_MAP_TYPE_LRU_HASH = 9, BPF_MAP_TYPE_RINGBUF = 27 };
enum { AF_INET = 2, AF_INET6 = 10 };
enum { IPPROTO_TCP = 6 };
enum { TCP_ESTABLISHED = 1, TCP_SYN_SENT = 2, TCP_CLOSE = 7 };
enum { ARPHRD_ETHER = 1, ARPOP_REQUEST = 1, ETH_P_ARP = 0x0806, ETH_P_IPV6 = 0x86dd };

// Not in the user API, but the same in every kernel that has BTF.
enum { ICSK_TIME_RETRANS = 1, ICSK_TIME_PROBE0 = 3 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
	unsigned int inum;
};

struct net {
	struct ns_common ns;
};

typedef struct {
	struct net *net;
} possible_net_t;

struct in6_addr {
	union {
		__be32 u6_addr32[4];
	} in6_u;
};

struct sock_common {
	__be32 skc_daddr;
	__be32 skc_rcv_saddr;
	__be16 skc_dport;
	__u16 skc_num;
	unsigned short skc_family;
	volatile unsigned char skc_state;
	possible_net_t skc_net;
	struct in6_addr skc_v6_daddr;
	struct in6_addr skc_v6_rcv_saddr;
};

struct super_block {
	__u32 s_dev;
};

struct inode {
	unsigned long i_ino;
	unsigned short i_mode;
	__u32 i_rdev;
	__u32 i_generation;
	struct super_block *i_sb;
	void *i_private;
};

struct vfsmount {
	int mnt_flags;
};

struct mount {
	struct vfsmount mnt;
	int mnt_id;
};

struct path {
	struct vfsmount *mnt;
};

struct file {
	struct inode *f_inode;
	struct path f_path;
};

struct fdtable {
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct kernfs_node {
	void *priv;
};

struct kobject {
	const char *name;
};

struct device {
	struct kobject kobj;
};

struct gendisk {
	void *private_data;
};

typedef struct {
	int counter;
} atomic_t;

struct block_device {
	__u32 bd_dev;
	atomic_t bd_openers;
	void *bd_holder;
	struct gendisk *bd_disk;
	struct device bd_device; // Since Linux 5.11.
};

// Before Linux 5.19.
struct block_device___int {
	int bd_openers;
};

struct loop_device {
	struct file *lo_backing_file;
};

struct socket {
	struct file *file;
};

struct timer_list {
	void *function;
};

struct sock {
	struct sock_common __sk_common;
	__u16 sk_protocol;
	int sk_err;
	struct socket *sk_socket;
	struct timer_list tcp_retransmit_timer; // Older kernels have icsk_retransmit_timer.
};

struct inet_sock {
	__be16 inet_sport;
};

struct inet_connection_sock {
	struct timer_list icsk_retransmit_timer;
	__u8 icsk_retransmits;
	__u8 icsk_pending;
	__u8 icsk_probes_out;
};

struct tcp_sock {
	__u32 snd_wnd;
};

struct tcphdr {
	__be16 source;
	__be16 dest;
};

struct net_device {
	char name[16];
	unsigned short type;
	possible_net_t nd_net;
};

struct sk_buff {
	struct net_device *dev;
	struct sock *sk;
	unsigned long _skb_refdst;
	unsigned long _nfct;
	__be16 protocol;
	int skb_iif;
	__u16 network_header;
	unsigned char *head;
	unsigned char *data;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct task_struct {
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct files_struct *files;
	char comm[16];
};

#pragma clang attribute pop
