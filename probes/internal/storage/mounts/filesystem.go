package mounts

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/kernellog"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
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
	if target, err := os.Readlink(filepath.Join(p.env.HostRoot, "sys/dev/block", fs.Device.String())); err == nil {
		fs.DeviceName = filepath.Base(target)
	} else if strings.HasPrefix(mount.Source, "/dev/mapper/") { // btrfs has a number of its own.
		fs.DeviceName = p.mapperDevice(fs.DeviceName)
	}
	if fs.Type == "ext4" || fs.Type == "ext3" {
		ext4 := sysfs.Dir{Path: filepath.Join(p.env.HostRoot, "sys/fs/ext4", fs.DeviceName)}
		if fs.Errors = int(ext4.Number("errors_count")); fs.Errors > 0 {
			fs.LastError = time.Unix(int64(ext4.Number("last_error_time")), 0)
		}
	}
	return fs
}

// mapperDevice returns the kernel's name for a device-mapper alias, or else the alias.
func (p *Probe) mapperDevice(alias string) string {
	devices, _ := filepath.Glob(filepath.Join(p.env.HostRoot, "sys/block/dm-*"))
	for _, path := range devices {
		if device := (sysfs.Dir{Path: path}); device.Text("dm/name") == alias {
			return filepath.Base(path)
		}
	}
	return alias
}

// annotate adds the kernel's word on each filesystem that is read-only or has errors.
func annotate(filesystems []facts.Filesystem, kernel []facts.KernelLine) {
	for i, fs := range filesystems {
		if fs.ReadOnly || fs.EmergencyReadOnly || fs.Errors > 0 {
			var lines []facts.KernelLine
			for _, line := range kernel {
				if strings.Contains(line.Text, fs.DeviceName) { // It runs on each pass, and parsing costs far more.
					lines = append(lines, line)
				}
			}
			filesystems[i].Kernel = kernellog.Filesystems(lines)[fs.DeviceName]
		}
	}
}
