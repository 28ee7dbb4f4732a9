package volumehealth

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// daemon is a process that has /dev/fuse open.
type daemon struct {
	// process is its directory in /proc.
	process thread
	// serves is empty if neither the kernel nor its command line tells.
	serves []facts.DeviceNumber
	// proof has, by name, the content of the files that stay the same for as long as it has /dev/fuse open.
	proof map[string]string
}

func (d daemon) lives() bool {
	for name, content := range d.proof {
		if d.process.text(name) != content {
			return false
		}
	}
	return true
}

// daemons finds the processes that serve FUSE.
type daemons struct {
	procDir string
	guard   *guard
	all     []daemon
}

// search reads every open file of every process, so it is only for a new mount, or after a daemon has gone.
func (d *daemons) search() {
	d.all = nil
	for _, process := range processes(d.procDir) {
		found := daemon{process: thread(process), proof: proofOfFUSE(thread(process))}
		for _, info := range found.proof {
			// The kernel has it from Linux 6.16. It is the minor of a filesystem that has no device.
			if minor, err := strconv.Atoi(field(info, "fuse_connection")); err == nil {
				found.serves = append(found.serves, facts.DeviceNumber{Minor: minor})
			}
		}
		if len(found.proof) > 0 {
			if len(found.serves) == 0 {
				found.serves = d.namedBy(found.process)
			}
			d.all = append(d.all, found)
		}
	}
}

func proofOfFUSE(process thread) map[string]string {
	proof := map[string]string{}
	descriptors, err := os.ReadDir(string(process) + "/fd")
	for _, fd := range descriptors {
		if target, _ := os.Readlink(string(process) + "/fd/" + fd.Name()); strings.HasSuffix(target, "/dev/fuse") {
			proof["fdinfo/"+fd.Name()] = process.text("fdinfo/" + fd.Name())
		}
	}
	if !errors.Is(err, fs.ErrPermission) {
		return proof
	}
	// Another user's descriptors are hidden, but from Linux 5.14 their fdinfo is not.
	for _, fd := range names(string(process) + "/fdinfo") {
		if info := process.text("fdinfo/" + fd); field(info, "fuse_connection") != "" {
			proof["fdinfo/"+fd] = info
		}
	}
	if len(proof) == 0 && slices.ContainsFunc(threadsOf(string(process)), func(t thread) bool { return t.sleep() == sleepAsDaemon }) {
		proof["cgroup"] = process.text("cgroup")
	}
	return proof
}

// namedBy returns the FUSE filesystems whose mount points are among the process's arguments.
func (d *daemons) namedBy(process thread) []facts.DeviceNumber {
	var devices []facts.DeviceNumber
	args := strings.Split(d.guard.text(process, "cmdline"), "\x00")
	for _, mount := range process.mounts() {
		if isFUSE(mount.FSType) && (slices.Contains(args, mount.Mountpoint) || slices.Contains(args, mount.Mountpoint+"/")) {
			devices = append(devices, deviceOf(mount))
		}
	}
	return devices
}

func (d *daemons) anyGone() bool {
	return slices.ContainsFunc(d.all, func(found daemon) bool { return !found.lives() })
}

func (d *daemons) of(device facts.DeviceNumber) []daemon {
	return slices.DeleteFunc(slices.Clone(d.all), func(found daemon) bool { return !slices.Contains(found.serves, device) })
}

// unassigned counts the connections that are open, but may be any filesystem's.
func (d *daemons) unassigned() (count int) {
	for _, found := range d.all {
		if len(found.serves) == 0 {
			count += len(found.proof)
		}
	}
	return count
}

// traffic counts the bytes that a filesystem's own daemons have read and written. It is 0 if that is not known.
func (d *daemons) traffic(device facts.DeviceNumber) (bytes uint64) {
	for _, found := range d.of(device) {
		if slices.ContainsFunc(found.serves, func(other facts.DeviceNumber) bool { return other != device }) {
			continue
		}
		counters := d.guard.text(found.process, "io")
		for _, key := range []string{"rchar", "wchar"} {
			count, _ := strconv.ParseUint(field(counters, key), 10, 64)
			bytes += count
		}
	}
	return bytes
}
