// Package devices works out which block devices are a volume, and searches the node for every trace of it.
//
// The kernel gives a device's name and number to another as soon as they are
// free, so neither is taken for proof. It opens no device, and makes no call on a volume.
package devices

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// sys is the host's /sys.
type sys string

// device is a block device, for as long as it has the same storage behind it.
type device struct {
	name   string
	number facts.DeviceNumber
	// life differs for each use of the name. It is empty before Linux 5.15.
	life string
	// mark belongs to the storage, under whatever name it comes back. It may be empty.
	mark string
	// unique says that no other storage has the mark. That cannot be said of a WWID, or of what is made of one.
	unique bool
	// disk is set for a partition.
	disk *device
	// backing is set for a loop device that maps a block device.
	backing facts.DeviceNumber
	iscsi   bool
}

func (d device) is(other device) bool {
	if d.name == other.name && d.life != "" && d.life == other.life {
		return true
	}
	return d.resembles(other) && (d.unique || (d.name == other.name && d.life == ""))
}

func (d device) resembles(other device) bool { return d.mark != "" && d.mark == other.mark }

// text gives "" for an attribute that the device lacks.
func (s sys) text(name, attribute string) string {
	return (&sysfs.Dir{Path: filepath.Join(string(s), "class/block", name)}).Text(attribute)
}

// list gives the names in a directory, or none.
func (s sys) list(elements ...string) []string {
	names, _ := namesIn(filepath.Join(string(s), filepath.Join(elements...)))
	return names
}

// namesIn makes no call on any of the entries.
func namesIn(path string) ([]string, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	return dir.Readdirnames(0)
}

// device reads only what the kernel has in memory. It reports false for one that has gone.
func (p *Probe) device(name string) (device, bool) {
	s := p.sys
	dir := sysfs.Dir{Path: filepath.Join(string(s), "class/block", name)}
	d := device{name: name, number: dir.DeviceNumber("dev")}
	if dir.Err != nil {
		return device{}, false
	}
	if partition := s.text(name, "partition"); partition != "" {
		target, _ := os.Readlink(dir.Path)
		disk, ok := p.device(filepath.Base(filepath.Dir(target)))
		if d.disk, d.life, d.unique, d.iscsi = &disk, disk.life, disk.unique, disk.iscsi; disk.mark != "" {
			d.mark = disk.mark + " partition " + partition
		}
		return d, ok
	}
	d.life = s.text(name, "diskseq")
	switch {
	case strings.HasPrefix(name, "nbd"): // It keeps its diskseq from one server to the next.
		d.life = s.text(name, "pid")
	case strings.HasPrefix(name, "rbd"):
		d.mark, d.unique = s.rbdImage(name).mark, true
	case strings.HasPrefix(name, "loop"):
		p.readLoop(&d)
	case strings.HasPrefix(name, "dm-"):
		d.mark = s.text(name, "dm/uuid")
		d.unique = !strings.Contains(d.mark, "mpath-")
	default:
		d.mark, d.iscsi = cmp.Or(s.text(name, "wwid"), s.scsiMark(name)), s.iscsiLUN(name) != ""
	}
	return d, true
}

// readLoop goes by numbers. The path in sysfs is one of many that the file can have, in a namespace that is not given.
func (p *Probe) readLoop(d *device) {
	path := p.sys.text(d.name, "loop/backing_file")
	if path == "" {
		return
	}
	file, err := p.kernel.Backing(d.name)
	if err == nil {
		d.mark, d.unique, d.backing = fmt.Sprint("file ", file.ID), true, file.Device
	} else if name, ok := strings.CutPrefix(path, "/dev/"); ok { // A guess can name a user. It releases nothing.
		d.backing = (&sysfs.Dir{Path: filepath.Join(string(p.sys), "class/block", name)}).DeviceNumber("dev")
	}
}

func (p *Probe) devices() (all []device, err error) {
	names, err := namesIn(filepath.Join(string(p.sys), "class/block"))
	for _, name := range names {
		if d, ok := p.device(name); ok {
			all = append(all, d)
		}
	}
	return all, err
}

// withLower adds the devices under one that only decrypts them, picks a path, or loops. Those under LVM are shared.
func (p *Probe) withLower(name string) []device {
	d, ok := p.device(name)
	if !ok {
		return nil
	}
	stack := []device{d}
	if strings.HasPrefix(d.mark, "CRYPT-") || strings.HasPrefix(d.mark, "mpath-") {
		for _, lower := range p.sys.list("class/block", name, "slaves") {
			stack = append(stack, p.withLower(lower)...)
		}
	}
	if lower, ok := p.sys.nameOf(d.backing); ok {
		stack = append(stack, p.withLower(lower)...)
	}
	return stack
}

func (s sys) nameOf(number facts.DeviceNumber) (name string, ok bool) {
	target, err := os.Readlink(filepath.Join(string(s), "dev/block", number.String()))
	return filepath.Base(target), err == nil
}

// partitions are directories of their disk that start with its name.
func (s sys) partitions(name string) (names []string) {
	for _, entry := range s.list("class/block", name) {
		if strings.HasPrefix(entry, name) {
			names = append(names, entry)
		}
	}
	return names
}

// filesystems gives the type of each that is live, by the name of its device. Not every type shows.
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

// counters returns the requests in flight, and those completed so far.
func (s sys) counters(name string) (inFlight, completed uint64, err error) {
	const reads, writes, discards, flushes = 0, 4, 11, 15
	dir := sysfs.Dir{Path: filepath.Join(string(s), "class/block", name)}
	waiting, stat := dir.Numbers("inflight", 2, 2), dir.Numbers("stat", discards, flushes+1)
	return waiting[0] + waiting[1], stat[reads] + stat[writes] + stat[discards] + stat[flushes], dir.Err
}
