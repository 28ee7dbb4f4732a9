package facts

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// DeviceNumber identifies a block device, or the superblock of a filesystem that has none.
type DeviceNumber struct{ Major, Minor int }

// String gives MAJOR:MINOR.
func (d DeviceNumber) String() string { return fmt.Sprintf("%d:%d", d.Major, d.Minor) }

// Mounts is what the kubelet has set up for its pods.
type Mounts struct {
	// Root is the path by which this process sees the kubelet's /, and Dir is the kubelet's root directory in it.
	Root, Dir string
	// Volumes are the mounts under the kubelet's root directory.
	Volumes []VolumeMount
	// Others are the mounts of block devices that are not Volumes.
	Others []OtherMountPoint
	// Filesystems are the block device filesystems behind Volumes.
	Filesystems []Filesystem
	// Progress has an entry, by Pod.DirUID, for each pod in the state PodCreating.
	Progress map[string]PodProgress
	// BadMetadata is looked for only in the volumes of pods that are leaving or gone.
	BadMetadata []BadMetadata
}

// OtherMountPoint is a filesystem on a block device, or a device that is bound from /dev to a file.
type OtherMountPoint struct {
	Device DeviceNumber
	// Source is the device's path.
	Source string
}

// BadMetadata is a mounted CSI volume whose vol_data.json the kubelet cannot use.
type BadMetadata struct {
	Mount VolumeMount
	Path  string
	// Fault is "missing", "empty" or "not valid".
	Fault string
	// Since is when it was first seen so.
	Since time.Time
}

// VolumeMount is one of the kubelet's mounts of a volume.
type VolumeMount struct {
	Kind MountKind
	// PodDirUID matches Pod.DirUID. It is empty for a Staged mount.
	PodDirUID string
	// Name is the PersistentVolume's, or the name in the spec for an inline volume.
	// A Staged mount takes it from its path if it can, and else from a pod's mount of the same device.
	Name string
	// Plugin is the kubelet's name for it, such as "kubernetes.io/csi".
	Plugin string
	Path   string
	// MountID is the kernel's, in the kubelet's mount namespace.
	MountID int
	// Device is the filesystem's or, for a Block mount, the device that is given to the pod.
	Device         DeviceNumber
	FSType, Source string
	// Root is the part of the filesystem that is mounted: "/" for all of it, and for a raw device its path below /dev.
	Root string
	// ReadOnly is the flag of this mount, not of its filesystem.
	ReadOnly bool
}

// MountKind is the role that a mount has in giving a volume to a pod.
type MountKind int

// The kinds of mount.
const (
	// Published is a filesystem in a pod's volume directory.
	Published MountKind = iota
	// Block is a raw device, bound to a file for a pod.
	Block
	// SubPath is a part of a volume, bound for one container.
	SubPath
	// Staged is the node's one mount of a volume, which the pods' mounts are bound from.
	Staged
)

// GivesVolume reports whether the mount is the one that gives a pod its volume.
func (m VolumeMount) GivesVolume() bool { return m.Kind == Published || m.Kind == Block }

// IsOfClaim reports whether the mount is of a kind that no inline volume has.
func (m VolumeMount) IsOfClaim() bool {
	return m.Kind == Block || (m.Kind == Staged && m.Plugin == "kubernetes.io/csi")
}

// PodProgress is what a pod's directories show and its status does not.
type PodProgress struct {
	// Sandbox says that the kubelet has begun the sandbox in this boot, which
	// it does only once every volume is ready.
	Sandbox bool
	// ConfigMaps names the ConfigMap volumes that the kubelet has written. They are directories, not mounts.
	ConfigMaps []string
	// Mounts counts the pod's mounts. Changed is when that count or ConfigMaps was last seen to change.
	Mounts  int
	Changed time.Time
}

// IsKubeletsOwn reports whether a plugin makes its volumes out of the kubelet's own memory or disk.
func IsKubeletsOwn(plugin string) bool {
	return slices.Contains([]string{"secret", "configmap", "projected", "downward-api", "empty-dir"}, strings.TrimPrefix(plugin, "kubernetes.io/"))
}
