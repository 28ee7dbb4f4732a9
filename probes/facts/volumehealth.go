package facts

import (
	"strings"
	"time"
)

// Filesystem is the state of one superblock.
type Filesystem struct {
	Device DeviceNumber
	// DeviceName is the kernel's name, such as "rbd0" or "dm-3".
	DeviceName string
	Type       string
	// ReadOnly is the superblock's flag, whether it was asked for or not.
	ReadOnly bool
	// EmergencyReadOnly is ext4's flag for a stop after an error. Older kernels lack it.
	EmergencyReadOnly bool
	// Errors counts what ext4 has recorded since the last fsck, in this mount or an earlier one.
	Errors    int
	LastError time.Time
	// Kernel is filled in only for a filesystem that is read-only or has errors.
	Kernel KernelReport
}

// KernelReport is what the kernel's log says about a filesystem since it was last mounted.
type KernelReport struct {
	// Complete says that the log reaches back to the mount.
	Complete bool
	// FirstError is the text of the earliest error.
	FirstError string
	// ForcedReadOnly is when the kernel said that it had stopped all writes.
	ForcedReadOnly time.Time
	// ShutDown is the line in which it said that it had stopped reads too.
	ShutDown KernelLine
	IOErrors IOErrors
}

// IOErrors is the latest run of failed requests to a device.
type IOErrors struct {
	First KernelLine
	Last  time.Time
}

// IOErrorQuiet is the silence that ends a run of IOErrors. It spans more than two of the kernel's windows for rate limiting.
const IOErrorQuiet = 12 * time.Second

// VolumeHealth is how the mounted volumes behave.
type VolumeHealth struct {
	Disks   []Disk
	Remotes []Remote
	Missing []MissingMount
	Full    []FullVolume
	// Remnants are the volumes on Disks and Remotes that no current pod has mounted.
	Remnants []Remnant
	// HostPaths are the hostPath volumes on Remotes that the host has mounted for itself. Path is that of the host's mount, fit to quote.
	HostPaths []VolumeMount
	// Damage has the kernel's latest report of corruption for each device, mounted or not.
	Damage []Damage
}

// Remnant is a volume that is still on the node, although its pod has gone or its own mount has.
type Remnant struct {
	// VolumeMount is as it was last seen. If only its staged mount is left, it has that mount's Kind and Path.
	VolumeMount
	// Pod is its last user, as last seen. It is zero if that was never seen.
	Pod Pod
}

// HungAfter is how long a volume may be silent before it is said to hang.
const HungAfter = 15 * time.Second

// Disk is a block device that a pod has, raw or with a filesystem.
type Disk struct {
	// Device matches VolumeMount.Device.
	Device DeviceNumber
	// Name is the kernel's.
	Name string
	// StillSince is when the device began to have requests in flight without completing any. It is zero until two samples in a row show that.
	StillSince time.Time
	// CompletedAfter is the sample after which a request was last seen to complete, with or without an error.
	CompletedAfter time.Time
	// Paths is zero unless one of them is down. CutOffSince is when the last went down, and is zero while one works.
	Paths       DiskPaths
	CutOffSince time.Time
	// Filesystem is as it was last seen. It is zero for a raw device.
	Filesystem Filesystem
	// Kernel is remembered after its lines have left the log.
	Kernel KernelReport
	// RefusesSince is when stat was seen to fail with EIO. That is tried only on xfs that was mounted before the kernel's log begins.
	RefusesSince time.Time
}

// HasUnendedIOErrors reports whether the device has failed requests, and has not been seen to serve one since.
// Those that complete just after an error may have failed too, and been kept from the log by its rate limit.
func (d Disk) HasUnendedIOErrors() bool {
	const rateLimit = 5 * time.Second
	last := d.Kernel.IOErrors.Last
	return !last.IsZero() && !d.CompletedAfter.After(last.Add(rateLimit))
}

// Remote is a network or FUSE filesystem that a pod has.
type Remote struct {
	Device DeviceNumber
	// Type and Source are the mount table's, fit to quote.
	Type, Source string
	// SilentSince is when an unanswered call, of any process, was first seen, or the last progress if that is later. A silence
	// that has lasted for HungAfter is remembered after the call has gone.
	SilentSince time.Time
	// Inferred says that the agent did not call this mount, to save a thread or to let it be unmounted. SilentSince then comes from other mounts of its Server.
	Inferred bool
	// Unsure says that the calls that wait may be on another filesystem, or of a kind that can rightly take long.
	Unsure bool
	// Dormant says that no call waits just now, but that none has been seen to get an answer either.
	Dormant bool
	Stale   []StaleVolume
	// AbortedSince is when a FUSE filesystem was seen to have lost its daemon, which makes all of its volumes stale.
	AbortedSince time.Time
	// DeniedSince is when CephFS began to answer the agent's calls with EACCES.
	DeniedSince time.Time
	// Sessions describes those of the node's CephFS clients, as in "mds.0 rejected". debugfs does not say which client has which
	// mount, so it has them all. It is empty if debugfs cannot be read.
	Sessions []string
}

// FullVolume is a mounted volume with no bytes or no inodes left.
type FullVolume struct {
	Device DeviceNumber
	// Name matches VolumeMount.Name.
	Name  string
	Since time.Time
	// OutOfInodes says that it does have bytes left.
	OutOfInodes bool
	// Bytes and Inodes are its size.
	Bytes, Inodes uint64
}

// IsFUSE reports whether a process on the node serves it.
func (r Remote) IsFUSE() bool { return strings.HasPrefix(r.Type, "fuse") }

// Server is the same for mounts that are likely to fail together.
func (r Remote) Server() string {
	if r.IsFUSE() { // A daemon puts what it likes in the source.
		return r.Type
	}
	return ShareOf(r.Type, r.Source).ServerKey()
}

// StaleVolume is a volume that the kernel has lost for good. Others on its filesystem may be sound.
type StaleVolume struct {
	// Name matches VolumeMount.Name.
	Name  string
	Since time.Time
	// Error is that of statfs.
	Error string
}

// MissingMount is a volume that a started pod had, whose directory is no longer a mount.
type MissingMount struct {
	PodDirUID, Name string
	Since           time.Time
	// Raw says that it is a block device, bound to a file.
	Raw bool
}

// Damage is a line in which the kernel finds a filesystem inconsistent.
type Damage struct {
	DeviceName string
	KernelLine
}
