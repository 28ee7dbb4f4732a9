// Package devices works out which block devices are a volume, and searches the node for every trace of it.
//
// The kernel gives a device's name and number to another as soon as they are
// free, so neither is taken for proof. It opens no device, and makes no call on a volume.
package devices

import (
	"cmp"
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
}

func (d device) is(other device) bool {
	return (d.mark != "" && d.mark == other.mark) || (d.life != "" && d.life == other.life && d.name == other.name)
}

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
func (s sys) device(name string) (device, bool) {
	dir := sysfs.Dir{Path: filepath.Join(string(s), "class/block", name)}
	d := device{name: name, number: dir.DeviceNumber("dev")}
	if dir.Err != nil {
		return device{}, false
	}
	if partition := s.text(name, "partition"); partition != "" {
		target, _ := os.Readlink(dir.Path)
		disk, ok := s.device(filepath.Base(filepath.Dir(target)))
		if d.life = disk.life; disk.mark != "" {
			d.mark = disk.mark + " partition " + partition
		}
		return d, ok
	}
	d.life = s.text(name, "diskseq")
	switch {
	case strings.HasPrefix(name, "nbd"): // It keeps its diskseq from one server to the next.
		d.life = s.text(name, "pid")
	case strings.HasPrefix(name, "rbd"):
		d.mark = s.rbdImage(name).mark
	default:
		d.mark = cmp.Or(s.text(name, "loop/backing_file"), s.text(name, "dm/uuid"), s.text(name, "wwid"), s.text(name, "device/wwid"))
	}
	return d, true
}

func (s sys) devices() (all []device, err error) {
	names, err := namesIn(filepath.Join(string(s), "class/block"))
	for _, name := range names {
		if d, ok := s.device(name); ok {
			all = append(all, d)
		}
	}
	return all, err
}

// withLower adds the devices under one that only decrypts them, or picks a path. Those under LVM are shared.
func (s sys) withLower(name string) []device {
	d, ok := s.device(name)
	if !ok {
		return nil
	}
	stack := []device{d}
	if strings.HasPrefix(d.mark, "CRYPT-") || strings.HasPrefix(d.mark, "mpath-") {
		for _, lower := range s.list("class/block", name, "slaves") {
			stack = append(stack, s.withLower(lower)...)
		}
	}
	return stack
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

// tracedFilesystems show in sysfs for as long as they live.
var tracedFilesystems = []string{"ext4", "ext3", "xfs", "btrfs", "f2fs"}

// filesystems gives the type of each that is live, by the name of its device.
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
