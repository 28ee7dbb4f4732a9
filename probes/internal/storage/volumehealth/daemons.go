package volumehealth

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/internal/threads"
)

// daemon is a process that has /dev/fuse open.
type daemon struct {
	// process is its directory in /proc.
	process procdir.Dir
	// serves lists its filesystems. It is empty if neither the kernel nor its command line shows them.
	serves []facts.DeviceNumber
	// fingerprint holds the content of files in its directory, by name, which stay the same for as long as it has /dev/fuse open.
	fingerprint map[string]string
}

func (d daemon) lives() bool {
	for name, content := range d.fingerprint {
		if d.process.Text(name) != content {
			return false
		}
	}
	return true
}

// daemons finds the processes that serve FUSE.
type daemons struct {
	procDir string
	guard   *threads.Guard
	all     []daemon
}

// search reads every open file of every process, so it is only for a new mount, or after a daemon has gone.
func (d *daemons) search() {
	d.all = nil
	for _, process := range threads.Processes(d.procDir) {
		found := daemon{process: process, fingerprint: fingerprintOf(process)}
		for _, info := range found.fingerprint {
			// The kernel has it from Linux 6.16. It is the minor of a filesystem that has no device.
			if minor, err := strconv.Atoi(procdir.Field(info, "fuse_connection")); err == nil {
				found.serves = append(found.serves, facts.DeviceNumber{Minor: minor})
			}
		}
		if len(found.fingerprint) > 0 {
			if len(found.serves) == 0 {
				found.serves = d.namedBy(found.process)
			}
			d.all = append(d.all, found)
		}
	}
}

func fingerprintOf(process procdir.Dir) map[string]string {
	fingerprint := map[string]string{}
	descriptors, err := os.ReadDir(process.Path("fd"))
	for _, fd := range descriptors {
		if strings.HasSuffix(process.Link("fd/"+fd.Name()), "/dev/fuse") {
			fingerprint["fdinfo/"+fd.Name()] = process.Text("fdinfo/" + fd.Name())
		}
	}
	if !errors.Is(err, fs.ErrPermission) {
		return fingerprint
	}
	// Another user's descriptors are hidden, but from Linux 5.14 their fdinfo is not.
	for _, fd := range sysfs.Names(process.Path("fdinfo")) {
		if info := process.Text("fdinfo/" + fd); procdir.Field(info, "fuse_connection") != "" {
			fingerprint["fdinfo/"+fd] = info
		}
	}
	if len(fingerprint) == 0 && slices.ContainsFunc(threads.Of(process), func(t threads.Thread) bool { return t.Sleep() == threads.SleepAsDaemon }) {
		fingerprint["cgroup"] = process.Text("cgroup")
	}
	return fingerprint
}

// namedBy returns the FUSE filesystems whose mount points are among the process's arguments.
func (d *daemons) namedBy(process procdir.Dir) []facts.DeviceNumber {
	var devices []facts.DeviceNumber
	args := strings.Split(d.guard.Text(process, "cmdline"), "\x00")
	mounts, _ := process.Mounts() // The process may have exited.
	for _, mount := range mounts {
		if isFUSE(mount.FSType) && (slices.Contains(args, mount.Mountpoint) || slices.Contains(args, mount.Mountpoint+"/")) {
			devices = append(devices, procdir.DeviceOf(mount))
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

// unassigned counts the open FUSE connections that could not be matched with a filesystem.
func (d *daemons) unassigned() (count int) {
	for _, found := range d.all {
		if len(found.serves) == 0 {
			count += len(found.fingerprint)
		}
	}
	return count
}

// traffic counts the bytes read and written by the daemons that serve only this filesystem. It is 0 if that is not known.
func (d *daemons) traffic(device facts.DeviceNumber) (bytes uint64) {
	for _, found := range d.of(device) {
		if slices.ContainsFunc(found.serves, func(other facts.DeviceNumber) bool { return other != device }) {
			continue
		}
		counters := d.guard.Text(found.process, "io")
		for _, key := range []string{"rchar", "wchar"} {
			count, _ := strconv.ParseUint(procdir.Field(counters, key), 10, 64)
			bytes += count
		}
	}
	return bytes
}
