// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
//go:build ignore

// Reads what the kernel knows of a block device and does not publish. These programs are never attached.
// User space runs one with a descriptor of the device's directory in sysfs, and then reads its result.

#include "kernel.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

// The kernel offers the helpers that read its memory only to GPL-compatible programs.
char LICENSE[] SEC("license") = "GPL";

#define CONTAINER_OF(pointer, type, field) ((type *)((char *)(pointer) - bpf_core_field_offset(type, field)))

// Device numbers are in the kernel's own encoding.
struct result {
	// The device that was read. A failed read gives zeros, so the caller checks this.
	__u32 device;
	__u32 opens;
	__u32 exclusive;
	// Of a loop device's backing file.
	__u32 mount_id;
	__u64 inode;
	__u32 generation;
	__u32 filesystem;
	__u32 mode;
	__u32 rdev;
} result;

static __always_inline struct block_device *device_at(__u64 fd)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct file **files = BPF_CORE_READ(task, files, fdt, fd);
	struct file *dir = 0;
	bpf_probe_read_kernel(&dir, sizeof(dir), files + fd);

	struct kernfs_node *node = BPF_CORE_READ(dir, f_inode, i_private);
	struct device *device = CONTAINER_OF(BPF_CORE_READ(node, priv), struct device, kobj);
	struct block_device *bdev = CONTAINER_OF(device, struct block_device, bd_device);
	result.device = BPF_CORE_READ(bdev, bd_dev);
	return bdev;
}

SEC("raw_tp")
int read_opens(__u64 *args)
{
	struct block_device *bdev = device_at(args[0]);
	struct block_device___int *old = (void *)bdev;

	result.exclusive = BPF_CORE_READ(bdev, bd_holder) != 0;
	if (bpf_core_field_exists(old->bd_openers))
		return bpf_core_read(&result.opens, sizeof(result.opens), &old->bd_openers) != 0;
	return bpf_core_read(&result.opens, sizeof(result.opens), &bdev->bd_openers.counter) != 0;
}

SEC("raw_tp")
int read_backing(__u64 *args)
{
	struct block_device *bdev = device_at(args[0]);
	struct loop_device *loop = BPF_CORE_READ(bdev, bd_disk, private_data);
	struct file *file = BPF_CORE_READ(loop, lo_backing_file);
	struct mount *mount = CONTAINER_OF(BPF_CORE_READ(file, f_path.mnt), struct mount, mnt);
	struct inode *inode = BPF_CORE_READ(file, f_inode);

	result.mount_id = BPF_CORE_READ(mount, mnt_id);
	result.inode = BPF_CORE_READ(inode, i_ino);
	result.generation = BPF_CORE_READ(inode, i_generation);
	result.filesystem = BPF_CORE_READ(inode, i_sb, s_dev);
	result.mode = BPF_CORE_READ(inode, i_mode);
	result.rdev = BPF_CORE_READ(inode, i_rdev);
	return !inode;
}
