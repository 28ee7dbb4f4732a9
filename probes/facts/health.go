package facts

import "time"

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
}
