package facts

import (
	"net/netip"
	"time"
)

// VolumeSetup is what the node shows of the volumes that pods wait for. It is zero until a pod has waited a few seconds.
type VolumeSetup struct {
	Commands []SetupCommand
	// Calls are those to CSI drivers, and Tools the kubelet's own runs of fsck, mkfs or blkid. Calls need the capability SYS_PTRACE.
	Calls    []CSICall
	Tools    []DiskTool
	Sessions []ISCSISession
	// Initiator is the node's iSCSI name, and Distribution has the ID and then each ID_LIKE of its os-release.
	// Both need the capability SYS_PTRACE.
	Initiator    string
	Distribution []string
	// Addresses has the one from which this node reaches a share, by the share's Server.
	Addresses map[string]netip.Addr
	// Stacked has an entry for each device that an error names and that exists, by its path. It lists what is built on that device.
	Stacked map[string][]StackedMap
}

// SetupCommand is a privileged mount or iscsiadm that has run for seconds. Of its arguments only these are kept, since others may be secret.
type SetupCommand struct {
	Process
	// Ended is when it was last seen, and is zero while it runs. One that ran for long is kept for the kubelet's longest backoff.
	Started, Ended time.Time
	Source         VolumeSource
	// PodDirUID is set if it mounts on a pod's directory. Volume is then as in VolumeMount, and otherwise the name of the staging directory.
	PodDirUID, Volume string
	// Unanswered says that a connection to its server is being opened, or has data that is not acknowledged.
	Unanswered bool
}

// CSICall is the kubelet's latest attempt to have a driver stage or publish a volume for a pod. It has neither succeeded nor failed for good.
type CSICall struct {
	// Volume is the PersistentVolume's name, or the name in the spec of an inline volume.
	PodUID, Volume string
	Started        time.Time
}

// DiskTool is a child of the kubelet's that has worked on a device for seconds. Its texts are fit to quote.
type DiskTool struct {
	Process
	Device  string
	Started time.Time
}

// ISCSISession is the node's login to one target through one portal. Its texts are fit to quote.
type ISCSISession struct {
	// Name is the kernel's, such as "session3".
	Name, Portal, Target string
	// State is the kernel's: LOGGED_IN, FAILED while it holds I/O back, and FREE once it fails I/O.
	State string
	// LUNs are those that have a device. Since is when the agent first saw the session. Both are set only in VolumeSetup.
	LUNs  []string
	Since time.Time
}

// IsUp reports whether the session works.
func (s ISCSISession) IsUp() bool { return s.State == "LOGGED_IN" }

// StackedMap is a device that has claimed another: one of device-mapper's, or an md array. Its texts are fit to quote.
type StackedMap struct {
	// Device is the kernel's name for it, and Below that of the device which it has claimed.
	Device, Below string
	// Name and UUID are device-mapper's. The UUID starts with its maker, as in "mpath-" or "LVM-".
	Name, UUID string
}

// DiskPaths is how the node reaches a SCSI disk, or the disk that a device is built on.
type DiskPaths struct {
	// Map is the name of the multipath map, if there is one.
	Map   string
	Paths []DiskPath
}

// DiskPath is one SCSI device.
type DiskPath struct {
	// Name is the kernel's. State is too, such as "running", "blocked" or "transport-offline".
	Name, State string
	// Session is zero unless the path is by iSCSI.
	Session ISCSISession
}

// IsDown reports whether the path carries no I/O.
func (p DiskPath) IsDown() bool { return p.State == "blocked" || p.FailsIO() }

// FailsIO reports whether the kernel has given up on the path, and no longer holds requests back for it.
func (p DiskPath) FailsIO() bool { return p.State == "offline" || p.State == "transport-offline" }

// Down counts the paths that are down.
func (d DiskPaths) Down() (count int) {
	for _, path := range d.Paths {
		if path.IsDown() {
			count++
		}
	}
	return count
}

// AllDown reports whether no path is left. A map loses a path altogether when its device is removed.
func (d DiskPaths) AllDown() bool {
	return d.Down() == len(d.Paths) && (d.Map != "" || len(d.Paths) > 0)
}
