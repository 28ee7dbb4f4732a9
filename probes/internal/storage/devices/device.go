// Package devices works out which block devices are a volume, and searches the node for every trace of it.
//
// The kernel gives a device's name and number to another as soon as they are
// free, so neither identifies a volume. It opens no device, and makes no call on a volume.
//
// A device is identified by its rbd image, its iSCSI target and LUN, a cloud disk's serial number (EBS, GCE, Cinder, Hetzner),
// or a mount that this agent saw. Only an image, a LUN, an EBS serial, or a mount whose device had a WWID, a device-mapper UUID or a backing file
// can prove that no device is the volume. Past mounts are forgotten at a restart.
package devices

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// sys is the host's /sys.
type sys string

// device is a block device with particular storage behind it.
type device struct {
	name   string
	number facts.DeviceNumber
	// generation differs each time the kernel reuses the name. It is empty before Linux 5.15.
	generation string
	// storageID identifies the storage, under whatever name it comes back. It may be empty.
	storageID string
	// unique says that no other storage has the same storageID. Vendors repeat WWIDs, so an ID that is based on one is not unique.
	unique bool
	// disk is set for a partition.
	disk *device
	// backing is set for a loop device that maps a block device.
	backing facts.DeviceNumber
	// lun is "TARGET lun N" for an iSCSI disk, and for its partitions.
	lun string
}

func (d device) is(other device) bool {
	if d.name == other.name && d.generation != "" && d.generation == other.generation {
		return true
	}
	// One LUN appears once for each session to its target.
	return d.resembles(other) && (d.unique || (d.lun != "" && d.lun == other.lun) || (d.name == other.name && d.generation == ""))
}

func (d device) resembles(other device) bool {
	return d.storageID != "" && d.storageID == other.storageID
}

// block returns the directory of a block device.
func (s sys) block(name string) string { return filepath.Join(string(s), "class/block", name) }

// text gives "" for an attribute that the device lacks.
func (s sys) text(name, attribute string) string {
	return sysfs.Text(s.block(name), attribute)
}

// list gives the names in a directory, or none.
func (s sys) list(elements ...string) []string {
	return sysfs.Names(filepath.Join(string(s), filepath.Join(elements...)))
}

// device reads only what the kernel has in memory. It reports false for one that has gone.
func (p *Probe) device(name string) (device, bool) {
	s := p.sys
	dir := sysfs.Dir{Path: s.block(name)}
	d := device{name: name, number: dir.DeviceNumber("dev")}
	if dir.Err != nil {
		return device{}, false
	}
	if partition := s.text(name, "partition"); partition != "" {
		target, _ := os.Readlink(dir.Path)
		disk, ok := p.device(filepath.Base(filepath.Dir(target)))
		if d.disk, d.generation, d.unique, d.lun = &disk, disk.generation, disk.unique, disk.lun; disk.storageID != "" {
			d.storageID = disk.storageID + " partition " + partition
		}
		return d, ok
	}
	d.generation = s.text(name, "diskseq")
	switch {
	case strings.HasPrefix(name, "nbd"): // It keeps its diskseq from one server to the next.
		d.generation = s.text(name, "pid")
	case strings.HasPrefix(name, "rbd"):
		d.storageID, d.unique = s.rbdImage(name).storageID, true
	case strings.HasPrefix(name, "loop"):
		p.readLoop(&d)
	case strings.HasPrefix(name, "dm-"):
		d.storageID = s.text(name, "dm/uuid")
		d.unique = !strings.Contains(d.storageID, "mpath-")
	default:
		d.storageID, d.lun = cmp.Or(s.text(name, "wwid"), s.scsiStorageID(name)), s.iscsiLUN(name)
	}
	return d, true
}

// readLoop identifies the backing file by its inode. The path in sysfs is only one of its paths, in an unknown namespace.
func (p *Probe) readLoop(d *device) {
	path := p.sys.text(d.name, "loop/backing_file")
	if path == "" {
		return
	}
	file, err := p.kernel.Backing(d.name)
	if err == nil {
		d.storageID, d.unique, d.backing = fmt.Sprint("file ", file.ID), true, file.Device
	} else if name, ok := strings.CutPrefix(path, "/dev/"); ok { // This guess can only add a user, so it is safe.
		d.backing = (&sysfs.Dir{Path: p.sys.block(name)}).DeviceNumber("dev")
	}
}

func (p *Probe) devices() (all []device, err error) {
	err = sysfs.EachName(p.sys.block(""), func(name string) {
		if d, ok := p.device(name); ok {
			all = append(all, d)
		}
	})
	slices.SortFunc(all, func(a, b device) int { return cmp.Compare(a.name, b.name) })
	return all, err
}

// withLower returns a device, and those under it if it is a LUKS, multipath or loop device. The devices under LVM are shared, so they are left out.
func (p *Probe) withLower(name string) []device {
	d, ok := p.device(name)
	if !ok {
		return nil
	}
	stack := []device{d}
	if strings.HasPrefix(d.storageID, "CRYPT-") || strings.HasPrefix(d.storageID, "mpath-") {
		for _, lower := range p.sys.list("class/block", name, "slaves") {
			stack = append(stack, p.withLower(lower)...)
		}
	}
	if lower, ok := sysfs.DeviceName(string(p.sys), d.backing); ok {
		stack = append(stack, p.withLower(lower)...)
	}
	return stack
}

// partitions lists a disk's partitions, which are the entries in its directory that start with its name.
func (s sys) partitions(name string) (names []string) {
	for _, entry := range s.list("class/block", name) {
		if strings.HasPrefix(entry, name) {
			names = append(names, entry)
		}
	}
	return names
}

// filesystems returns the type of each live filesystem, by the name of its device. Some types do not appear in sysfs.
func (s sys) filesystems() map[string]string {
	live := map[string]string{}
	for _, fsType := range s.list("fs") {
		if fsType == "cgroup" || fsType == "bpf" { // Anyone may name what is in these.
			continue
		}
		for _, name := range s.list("fs", fsType) {
			live[name] = fsType
		}
	}
	for _, uuid := range s.list("fs/btrfs") {
		for _, name := range s.list("fs/btrfs", uuid, "devices") {
			live[name] = "btrfs"
		}
	}
	return live
}
