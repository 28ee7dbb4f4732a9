package facts

import (
	"fmt"
	"time"
)

// DeviceNumber identifies a block device, or the superblock of a filesystem that has none.
type DeviceNumber struct{ Major, Minor int }

// String gives MAJOR:MINOR.
func (d DeviceNumber) String() string { return fmt.Sprintf("%d:%d", d.Major, d.Minor) }

// Mounts is what the kubelet has set up for its pods.
type Mounts struct {
	Health Health
	// Volumes are the mounts in the pods' volume directories.
	Volumes []VolumeMount
	// Filesystems are the block device filesystems behind Volumes.
	Filesystems []Filesystem
	// Progress has an entry, by Pod.DirUID, for each pod in the stage PodCreating.
	Progress map[string]PodProgress
}

// VolumeMount is one volume, mounted for one pod.
type VolumeMount struct {
	// PodDirUID matches Pod.DirUID.
	PodDirUID string
	// Name is the PersistentVolume's, or the name in the spec for an inline volume.
	Name   string
	Path   string
	Device DeviceNumber
	// ReadOnly is the flag of this mount, not of its filesystem.
	ReadOnly bool
}

// PodProgress is what a pod's directories show and its status does not.
type PodProgress struct {
	// Sandbox says that the kubelet has begun the sandbox in this boot, which
	// it does only once every volume is ready.
	Sandbox bool
	// ConfigMaps names the volumes of that kind, which are not mounts, that are written.
	ConfigMaps []string
}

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

// RBD lists the Ceph images that the kernel has mapped.
type RBD struct {
	Health  Health
	Devices []RBDDevice
}

// RBDDevice is one mapped image.
type RBDDevice struct {
	// Name is the kernel's, such as "rbd0".
	Name                   string
	Device                 DeviceNumber
	Pool, Namespace, Image string
	// Holders are the devices stacked on this one, such as a LUKS mapping.
	Holders []DeviceNumber
	// InFlight and Completed count requests.
	InFlight, Completed uint64
	// StillSince is the first of the unbroken run of samples, up to this one,
	// with requests in flight and none completed. It is zero unless there were two.
	StillSince time.Time
}

// Spec gives POOL/IMAGE or POOL/NAMESPACE/IMAGE, as the rbd tool takes it.
func (d RBDDevice) Spec() string {
	if d.Namespace == "" {
		return d.Pool + "/" + d.Image
	}
	return d.Pool + "/" + d.Namespace + "/" + d.Image
}
