package mounts

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/kernellog"
)

func (p *Probe) filesystem(mount *mountinfo.Info) facts.Filesystem {
	fs := facts.Filesystem{
		Device:            facts.DeviceNumber{Major: mount.Major, Minor: mount.Minor},
		DeviceName:        filepath.Base(mount.Source),
		Type:              mount.FSType,
		ReadOnly:          hasOption(mount.VFSOptions, "ro"),
		EmergencyReadOnly: hasOption(mount.VFSOptions, "emergency_ro"),
	}
	// The source may be an alias, such as /dev/mapper/NAME.
	if target, err := os.Readlink(filepath.Join(p.host.Root, "sys/dev/block", fs.Device.String())); err == nil {
		fs.DeviceName = filepath.Base(target)
	}
	if fs.Type == "ext4" || fs.Type == "ext3" {
		ext4 := sysfs.Dir{Path: filepath.Join(p.host.Root, "sys/fs/ext4", fs.DeviceName)}
		if fs.Errors = int(ext4.Number("errors_count")); fs.Errors > 0 {
			fs.LastError = time.Unix(int64(ext4.Number("last_error_time")), 0)
		}
	}
	return fs
}

// kernelCache spares a read of the whole ring buffer on each pass, since a
// filesystem can carry an old error for months.
type kernelCache struct {
	suspects []facts.Filesystem
	// settled is set by a second read with the same suspects: the kernel logs
	// its verdict a moment after it counts the error.
	settled bool
	reports map[string]facts.KernelReport
}

func isSuspect(fs facts.Filesystem) bool { return fs.ReadOnly || fs.EmergencyReadOnly || fs.Errors > 0 }

func (c *kernelCache) annotate(filesystems []facts.Filesystem, host Host) {
	suspects := slices.DeleteFunc(slices.Clone(filesystems), func(fs facts.Filesystem) bool { return !isSuspect(fs) })
	unchanged := slices.Equal(suspects, c.suspects)
	if len(suspects) > 0 && (!unchanged || !c.settled) {
		buffer, _ := host.KernelLog() // Without it, the rules go by the flags and the counters.
		c.reports = kernellog.Filesystems(buffer, host.Booted)
	}
	c.suspects, c.settled = suspects, unchanged
	for i, fs := range filesystems {
		if isSuspect(fs) {
			filesystems[i].Kernel = c.reports[fs.DeviceName]
		}
	}
}
