package facts

import (
	"fmt"
	"time"
)

// Holders is what is left of the volumes that no pod needs, and who keeps the stuck ones busy.
type Holders struct {
	Leftovers []Leftover
	// Scans has an entry for each target that was asked about, once it has been scanned.
	Scans map[HoldTarget]HolderScan
}

// Leftover is a mount whose pod has stopped for good or is gone, or a staged one that no pod has mounted.
type Leftover struct {
	VolumeMount
	// Pod is its last user, as last seen. It is zero if that was never seen.
	Pod Pod
	// Seen is the first snapshot in which it was left over. Needed is the snapshot before that, or zero if there was none.
	Seen, Needed time.Time
	// Due is when the kubelet should have begun to unmount it. It is zero if only the kubelet knows.
	Due time.Time
	// Unmounted says that it has left the mount table.
	// DirRemains says that its directory is still there. The kubelet removes that once the teardown has succeeded.
	Unmounted, DirRemains bool
}

// Target returns what must be free before the leftover can go.
func (l Leftover) Target() HoldTarget {
	// Once a filesystem without a device is unmounted, the kernel soon reuses its number.
	whole := (l.Kind == Staged || l.Kind == Block) && (!l.Unmounted || l.Device.Major != 0)
	return HoldTarget{Path: l.Path, Device: l.Device, Whole: whole}
}

// HoldTarget is a mount or a device that may be busy.
type HoldTarget struct {
	// Path is where the kubelet has, or had, it mounted. It is empty for a bare device.
	Path   string
	Device DeviceNumber
	// Whole asks for every user of the device, and not only for those of this mount.
	Whole bool
}

// MarshalText lets a HoldTarget be a key in JSON.
func (t HoldTarget) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%s %t %q", t.Device, t.Whole, t.Path), nil
}

// UnmarshalText is the inverse of MarshalText.
func (t *HoldTarget) UnmarshalText(text []byte) error {
	_, err := fmt.Sscanf(string(text), "%d:%d %t %q", &t.Device.Major, &t.Device.Minor, &t.Whole, &t.Path)
	return err
}

// HolderScan is the outcome of one search of the node.
type HolderScan struct {
	// Holders is ordered by Hold, and has each process once.
	Holders []Holder
	// Partial says that some processes could not be searched.
	Partial bool
}

// Holder is one thing that keeps a target busy. Its texts are fit to quote.
type Holder struct {
	Hold Hold
	// Process is zero for a holder that is a device or a mount.
	Process Process
	// PodDirUID, or else Unit, is where the process runs. Both may be empty.
	PodDirUID, Unit string
	// Name is the device's, or the mount's path.
	Name string
}

// Hold is a way to keep a target busy.
type Hold int

// The holds, with the strongest evidence first.
const (
	OpenFile Hold = iota + 1
	// WorkingDirectory includes a root directory.
	WorkingDirectory
	// MappedFile includes a running program.
	MappedFile
	LoopDevice
	// StackedDevice is device-mapper, or the like of md.
	StackedDevice
	// OtherMount is a mount in the kubelet's namespace that covers the target, or has the same filesystem.
	OtherMount
	// MountNamespace has a copy of the mount that an unmount does not reach. The holder is the namespace's first process.
	MountNamespace
	// Unmounting is an umount command that has not returned.
	Unmounting
)
