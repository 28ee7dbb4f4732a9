package facts

import "time"

// VolumeID names a PersistentVolume, and says what is known of its storage.
type VolumeID struct {
	Name string
	// Claim is NAMESPACE/NAME, if it is bound.
	Claim          string
	Driver, Handle string
	// RBDImage is POOL/IMAGE or POOL/NAMESPACE/IMAGE.
	RBDImage string
	// Target and LUN are iSCSI's.
	Target, LUN string
}

// VolumeSearch is one search of the node for every trace of one volume. Its texts are fit to quote.
type VolumeSearch struct {
	// Identified says that Devices has every device that is the volume. There may be none.
	Identified bool
	// By says how they were identified, such as "its rbd image".
	By      string
	Devices []VolumeDevice
	// Related are devices that may reach the volume's data, but are not known to be the volume.
	Related []RelatedDevice
	// Gone names the devices that were the volume, and no longer are.
	Gone []string
	// Mounts are the kubelet's, now, and Past those that were seen earlier.
	Mounts []VolumeMount
	Past   []PastMount
	Users  VolumeUsers
	// Directories are those that the kubelet keeps from the start of a set-up to the end of a teardown.
	Directories []string
	// Gaps has a clause for each thing that could not be searched.
	Gaps []string
}

// VolumeDevice is a block device that is the volume, a part of it, or built on it.
type VolumeDevice struct {
	// Name is the kernel's.
	Name   string
	Number DeviceNumber
	// Mapping says what it maps, for a device that exists only because this node has mapped the volume.
	Mapping string
	// Session is zero unless it is an iSCSI disk. CutOff says that it has no path left.
	Session ISCSISession
	CutOff  bool
	// Filesystem is the type of one that is live on it, mounted or not.
	Filesystem string
	// InFlight counts requests, and Active says that some completed during the search.
	InFlight uint64
	Active   bool
	Openers  Openers
}

// Openers says whether the kernel has a block device open, for any process or for itself.
type Openers int

// What the kernel can say.
const (
	// Uncounted is for a kernel that could not be asked.
	Uncounted Openers = iota
	NoOpener
	// BrieflyOpen is open at only one end of a search, as when udev reads it.
	BrieflyOpen
	KeptOpen
	// Claimed is open exclusively.
	Claimed
)

// RelatedDevice is the disk that a volume is a partition of, or a device with the volume's WWID.
type RelatedDevice struct {
	VolumeDevice
	// IsDisk says that the volume is a partition of it. Otherwise it is another path to the volume, or a disk whose vendor repeats WWIDs.
	IsDisk bool
}

// PastMount is one that has left the kubelet's table.
type PastMount struct {
	VolumeMount
	// Last is when it was last seen there.
	Last time.Time
}

// VolumeUsers is what the processes and the mount namespaces show of a volume.
type VolumeUsers struct {
	// HolderScan leaves out the kubelet's own mounts.
	HolderScan
	// Detached are the processes with a file open on a mount that is in no table. That mount may belong to any filesystem.
	Detached []Holder
	// Clients have a library loaded that can reach the volume's storage without a device.
	Clients []Holder
}
