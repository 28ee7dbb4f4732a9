package facts

import "time"

// RBD lists the Ceph images that the kernel has mapped.
type RBD struct {
	Devices  []RBDDevice
	Monitors MonitorOutage
}

// RBDDevice is one mapped image.
type RBDDevice struct {
	// Name is the kernel's, such as "rbd0".
	Name                   string
	Device                 DeviceNumber
	Pool, Namespace, Image string
	// Cluster is Ceph's fsid, and ImageID the image's id in its pool.
	Cluster, ImageID string
	// Client is the kernel's Ceph client, such as "client4114", which devices may share. ClientAddress is what a blocklist names.
	Client, ClientAddress string
	// ReadOnly is true of a snapshot too.
	ReadOnly bool
	// Appeared is the first sample that had this mapping.
	Appeared time.Time
	// Holders are the devices stacked on this one, such as a LUKS mapping.
	Holders []DeviceNumber

	// InFlight and Completed count requests, and Writes the completed ones that were writes.
	InFlight, Completed, Writes uint64
	// StillSince is when the device began to have requests in flight without completing any. It is zero until two samples in a row show that.
	StillSince time.Time
	// WaitsFor lists the OSDs that hold the requests of a device whose StillSince is set. It is empty without debugfs.
	WaitsFor []OSD

	Blocklisting Blocklisting
	Use          RBDUse
}

// Spec gives POOL/IMAGE or POOL/NAMESPACE/IMAGE, as the rbd tool takes it.
func (d RBDDevice) Spec() string {
	if d.Namespace == "" {
		return d.Pool + "/" + d.Image
	}
	return d.Pool + "/" + d.Namespace + "/" + d.Image
}

// Stack gives the numbers under which the image may be mounted.
func (d RBDDevice) Stack() []DeviceNumber { return append([]DeviceNumber{d.Device}, d.Holders...) }

// OSD is one of Ceph's storage daemons.
type OSD struct {
	// ID is NoOSD for a request whose placement group has none that is up.
	ID      int
	Address string
}

// NoOSD is the ID that the kernel gives in that case.
const NoOSD = -1

// Blocklisting is the kernel's report that Ceph refuses a device's client.
// It is zero if there is none for this mapping, or if I/O has succeeded since.
type Blocklisting struct {
	Since    time.Time
	Evidence string
}

// RBDUse is what the host has done with a device while the agent has watched.
type RBDUse struct {
	// ByKubelet says that it is or was mounted in the kubelet's directories.
	ByKubelet bool
	// Volume and PodDirUID come from the latest mount path that had them.
	Volume, PodDirUID string
	// Pod is its last user, if that was seen.
	Pod    PodRef
	Origin RBDOrigin
	// Filesystem says that ext4 or xfs is live on it although the host has no mount, as in another mount namespace.
	Filesystem bool
	// UnmountedSince, UnwrittenSince and IdleSince say since when the device has had no mount on the host, no write, and no
	// I/O. UnmountedSince is zero while it is mounted.
	UnmountedSince, UnwrittenSince, IdleSince time.Time
}

// RBDOrigin is what a device was seen to be mounted for. It outlasts the mount and the pod.
type RBDOrigin int

// The origins. If two were seen, the later in this list counts.
const (
	OriginUnseen RBDOrigin = iota
	// FromPodSpec is an inline volume, whose tenant chose the Ceph cluster.
	FromPodSpec
	FromClaim
)

// MonitorOutage is the kernel's run of failures to reach Ceph's monitors. It is zero once a session is established.
type MonitorOutage struct {
	Since, Last time.Time
	// Addresses is sorted.
	Addresses []string
	// SessionLost says that a client has lost its monitor, and is looking for another.
	SessionLost bool
	Evidence    string
}
