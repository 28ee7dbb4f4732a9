package facts

import (
	"slices"
	"time"
)

// Resources is what the node has left of its disks and of the kernel's limits. It is zero unless the rules ask for it.
type Resources struct {
	// Disks are the local filesystems that hold the directories of the kubelet and the runtime.
	Disks []NodeDisk
	// Limits has only those that are reached, or lately were.
	Limits []Limit
}

// ResourceChecks says what to measure. The zero value is nothing.
type ResourceChecks struct {
	Disks  bool
	Limits []LimitKind
}

// Shortage is when a disk was short of room, or a limit was reached. It is zero for one that has not been.
type Shortage struct {
	// Since is the first measurement that showed it. After is the one before that, or zero if there was none.
	Since, After time.Time
	// Eased is the first measurement that no longer did. If it is set, the figures are the last from before then.
	Eased time.Time
}

// MaxRetryPause is longer than the kubelet waits before it tries a container or an image again. A Shortage is remembered for as long.
const MaxRetryPause = 6 * time.Minute

// NodeDisk is one filesystem.
type NodeDisk struct {
	MountPoint string
	Dirs       []NodeDir
	// FreeBytes is what root can still write. Inodes is 0 for a filesystem that has no fixed number.
	Bytes, FreeBytes, Inodes, FreeInodes uint64
	Shortage
}

// Holds reports whether one of the disk's directories has one of the roles.
func (d NodeDisk) Holds(roles ...DirRole) bool {
	return slices.ContainsFunc(d.Dirs, func(dir NodeDir) bool { return slices.Contains(roles, dir.Role) })
}

// LacksBytes allows for the room that a writer gives back when it fails.
func (d NodeDisk) LacksBytes() bool { return d.Bytes > 0 && d.FreeBytes <= min(d.Bytes/32, 256<<20) }

// LacksInodes allows for the files that a writer removes when it fails.
func (d NodeDisk) LacksInodes() bool {
	return d.Inodes > 0 && d.FreeInodes <= min(d.Inodes/2, max(32, min(d.Inodes/100, 4096)))
}

// IsFull reports whether even a small file is likely to fail.
func (d NodeDisk) IsFull() bool {
	return (d.Bytes > 0 && d.FreeBytes <= min(d.Bytes/100, 1<<20)) || (d.Inodes > 0 && d.FreeInodes == 0)
}

// NodeDir is a directory that a pod needs room in. Its Path has no symlinks.
type NodeDir struct {
	Role DirRole
	Path string
}

// DirRole is what a directory is for.
type DirRole int

// The roles.
const (
	KubeletDir DirRole = iota
	PodsDir
	PodLogsDir
	// RuntimeRoot has the images and the containers' layers.
	RuntimeRoot
	// RuntimeState has what lasts only until a reboot.
	RuntimeState
	// CNIState has the pods' addresses.
	CNIState
)

// LimitKind is what a limit counts.
type LimitKind int

// The kinds of limit.
const (
	// PIDLimit counts threads and zombies too.
	PIDLimit LimitKind = iota + 1
	InotifyInstanceLimit
	InotifyWatchLimit
	DescriptorLimit
	MountLimit
	CgroupLimit
)

// Limit is one of the kernel's limits that binds the kubelet, the runtime, or all pods. A pod's own limit is never one.
type Limit struct {
	Kind LimitKind
	// At most one of these says where it is set. With none, it is built into the kernel.
	Sysctl string
	// File is a path below /sys/fs/cgroup.
	File string
	// Process is one whose own RLIMIT_NOFILE it is.
	Process Process

	Max, Used uint64
	// Top is the largest user that was found. It may be zero.
	Top LimitUser
	Shortage
}

// IsReached allows for what a failed attempt gives back, such as the threads of a runc, or the watches of a kubelet that has exited.
func (l Limit) IsReached() bool {
	var margin uint64
	switch l.Kind {
	case PIDLimit:
		margin = 32
	case InotifyWatchLimit:
		margin = 4096
	case MountLimit:
		margin = l.Max // One recursive bind can double the table.
	default:
		margin = 8
	}
	return l.Used >= l.Max/2 && l.Max-min(l.Used, l.Max) <= max(margin, l.Max/50)
}

// LimitUser is a pod, a service, a process or a directory that uses some of a limit. Its texts are fit to quote.
type LimitUser struct {
	Used uint64
	// Process is the user itself or, for pids, the one in it that has the most threads and children.
	Process Process
	// PodDirUID, or else Unit, is where it runs. Both may be empty.
	PodDirUID, Unit string
	// Path is the directory that has the mounts or the cgroups. For a process's own descriptors it is the
	// directory of the files, or a kind such as "socket".
	Path string
}
