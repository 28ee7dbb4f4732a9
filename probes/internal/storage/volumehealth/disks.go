package volumehealth

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/kernellog"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/scsi"
)

// disk is what is remembered of a block device.
type disk struct {
	facts.Disk
	counters blockCounters
	sampled  time.Time
	// pathLost is when a path of a disk that completes nothing was first seen down.
	pathLost time.Time
	// rawVolume names the volume of a device that has no filesystem to log its mount.
	rawVolume string
	// superblock is the inode of its filesystem's directory in sysfs. Only ext4 and xfs have one by the device's name.
	superblock uint64
	// mountID is the mount that was there when superblock was read.
	mountID int
	// unproven marks an xfs filesystem that may have shut down before the kernel's log begins. asked says that a stat of it has answered.
	unproven, asked bool
	// measured is when its room was last measured, and completed its count of requests then.
	measured  time.Time
	completed uint64
}

type disks struct {
	procDir, sysDir string
	stats           diskstats
	kernel          kernellog.Devices
	// byDevice is nil before the first pass.
	byDevice map[facts.DeviceNumber]*disk
	byName   map[string]*disk
}

func (d *disks) observe(snapshot *facts.Snapshot, mounted volumes, answers []answer, now time.Time) ([]facts.Disk, error) {
	d.kernel.Update(snapshot.Kernel.Lines)
	current, err := d.sample(snapshot.Mounts.Filesystems, mounted, now)
	if err != nil {
		return nil, fmt.Errorf("cannot read the counters of block devices; the agent needs the host's /proc under --host-root: %w", err)
	}
	for device, before := range d.byDevice {
		if current[device] == nil {
			d.kernel.Forget(before.Name)
		}
	}
	d.byDevice, d.byName = current, make(map[string]*disk, len(current))
	for _, a := range answers {
		if state := current[a.Device]; state != nil && a.errno != syscall.ENOENT {
			if state.asked = true; a.errno == syscall.EIO {
				state.RefusesSince = now
			}
		}
	}
	result := slices.Grow([]facts.Disk(nil), len(current))
	for _, device := range slices.SortedFunc(maps.Keys(current), compareDevices) {
		state := current[device]
		d.byName[state.Name] = state
		if state.Kernel = d.kernel.Report(state.Name); state.Kernel.Complete {
			state.RefusesSince = time.Time{} // It has been mounted afresh.
		}
		state.unproven = mounted[device][0].FSType == "xfs" && !state.Kernel.Complete && !state.asked
		result = append(result, state.Disk)
	}
	return result, nil
}

func (d *disks) sample(filesystems []facts.Filesystem, mounted volumes, now time.Time) (map[facts.DeviceNumber]*disk, error) {
	// A filesystem is joined by name, since btrfs has a number that is not its device's.
	byName := make(map[string]facts.Filesystem, len(filesystems))
	for _, state := range d.byDevice {
		if len(mounted[state.Device]) > 0 && mounted[state.Device][0].unmounted {
			byName[state.Name] = state.Filesystem
		}
	}
	for _, fs := range filesystems {
		byName[fs.DeviceName] = fs
	}
	all, err := d.stats.read(d.procDir)
	current := make(map[facts.DeviceNumber]*disk, len(d.byDevice))
	for _, counters := range all {
		device := cmp.Or(byName[counters.name].Device, counters.number)
		if len(mounted[device]) == 0 {
			continue
		}
		var rawVolume string
		if mount := mounted[device][0]; mount.Kind == facts.Block {
			rawVolume = mount.Name
		}
		state := d.byDevice[device]
		if state == nil || state.Name != counters.name || state.rawVolume != rawVolume {
			state = &disk{Disk: facts.Disk{Device: device, Name: counters.name}, rawVolume: rawVolume}
			if rawVolume != "" && d.byDevice != nil {
				d.kernel.Forget(counters.name)
			}
		}
		state.Filesystem = byName[counters.name]
		if mount := mounted[device][0]; !mount.unmounted && mount.MountID != state.mountID {
			state.superblock, state.mountID = inodeOf(state.sysfsDir(d.sysDir)), mount.MountID
		}
		state.notePaths(d.downPaths(state, counters), now)
		state.note(counters, now)
		current[device] = state
	}
	return current, err
}

// resample updates the counters and the paths of the known disks, and reports whether one is in doubt.
func (d *disks) resample(now time.Time) (doubt bool) {
	if len(d.byDevice) == 0 {
		return false
	}
	all, err := d.stats.read(d.procDir)
	for _, counters := range all {
		if state := d.byName[counters.name]; state != nil {
			state.notePaths(d.downPaths(state, counters), now)
			state.note(counters, now)
			doubt = doubt || isInDoubt(state.Disk)
		}
	}
	return doubt || err != nil
}

func isInDoubt(disk facts.Disk) bool { return !disk.StillSince.IsZero() || !disk.CutOffSince.IsZero() }

// downPaths reads nothing for a disk that has served requests since the last pass.
func (d *disks) downPaths(state *disk, counters blockCounters) facts.DiskPaths {
	if !state.sampled.IsZero() && counters.completed != state.counters.completed && state.CutOffSince.IsZero() && d.kernel.Report(state.Name).IOErrors.Last.IsZero() {
		return facts.DiskPaths{}
	}
	return scsi.Sys(d.sysDir).DownPaths(state.Name)
}

// notePaths finds what the counters do not show: before Linux 6.10, the requests that wait for a lost path are not counted as in flight.
func (d *disk) notePaths(paths facts.DiskPaths, now time.Time) {
	switch d.Paths = paths; {
	case paths.AllDown():
		d.CutOffSince = cmp.Or(d.CutOffSince, d.StillSince, d.sampled, now)
	case paths.Down() > 0:
		d.CutOffSince, d.pathLost = time.Time{}, cmp.Or(d.pathLost, now)
	default:
		d.CutOffSince, d.pathLost = time.Time{}, time.Time{}
	}
}

func (d *disk) note(counters blockCounters, now time.Time) {
	if d.counters.inFlight > 0 && counters.inFlight > 0 && counters.completed == d.counters.completed {
		d.StillSince = later(cmp.Or(d.StillSince, d.sampled), d.pathLost) // A map needs some seconds to move them to another path.
	} else {
		d.StillSince = time.Time{}
	}
	if counters.completed != d.counters.completed {
		d.CompletedAfter = d.sampled
	}
	d.counters, d.sampled = counters, now
}

func (d *disk) sysfsDir(sysDir string) string {
	return filepath.Join(sysDir, "fs", strings.Replace(d.Filesystem.Type, "ext3", "ext4", 1), d.Name)
}

func (d *disk) filesystemLives(sysDir string) bool {
	return d.superblock != 0 && inodeOf(d.sysfsDir(sysDir)) == d.superblock
}

// mayBeStalled also counts requests that are merely in flight, so that an unmount which has just begun has time to show whether it hangs.
// That does not apply to a disk of the host's own, which is always in use.
func (d *disk) mayBeStalled(isHostDisk bool) bool {
	return !d.StillSince.IsZero() || !d.CutOffSince.IsZero() || (!isHostDisk && d.counters.inFlight > 0)
}

func (d *disk) hasFailed() bool {
	return d.Filesystem.EmergencyReadOnly || (d.Filesystem.ReadOnly && d.Filesystem.Errors > 0) || d.HasUnendedIOErrors() ||
		!cmp.Or(d.Kernel.ForcedReadOnly, d.Kernel.ShutDown.Time, d.RefusesSince).IsZero()
}

func (d *disks) anyInFlight() bool {
	for _, state := range d.byDevice {
		if state.counters.inFlight > 0 || !state.CutOffSince.IsZero() {
			return true
		}
	}
	return false
}

// due asks for one stat of each unproven filesystem. The kernel answers it from memory, even if the device hangs.
func (d *disks) due(mounted volumes) []*call {
	var due []*call
	for device, state := range d.byDevice {
		if !state.unproven {
			continue
		}
		if targets := mounted.targets(device); len(targets) > 0 {
			due = append(due, &call{targets: targets[:1], stat: true})
		}
	}
	return due
}
