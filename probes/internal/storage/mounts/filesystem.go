package mounts

import (
	"path/filepath"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/kernellog"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

func (p *Probe) filesystem(mount *procdir.Mount) facts.Filesystem {
	fs := facts.Filesystem{
		Device:            procdir.DeviceOf(mount),
		DeviceName:        filepath.Base(mount.Source),
		Type:              mount.FSType,
		ReadOnly:          procdir.HasOption(mount.VFSOptions, "ro"),
		EmergencyReadOnly: procdir.HasOption(mount.VFSOptions, "emergency_ro"),
	}
	// The source may be an alias, such as /dev/mapper/NAME.
	if name, ok := sysfs.DeviceName(p.env.SysDir(), fs.Device); ok {
		fs.DeviceName = name
	} else if strings.HasPrefix(mount.Source, "/dev/mapper/") { // btrfs has a number of its own.
		fs.DeviceName = p.mapperDevice(fs.DeviceName)
	}
	if fs.Type == "ext4" || fs.Type == "ext3" {
		ext4 := sysfs.Dir{Path: filepath.Join(p.env.SysDir(), "fs/ext4", fs.DeviceName)}
		if fs.Errors = int(ext4.Number("errors_count")); fs.Errors > 0 {
			fs.LastError = time.Unix(int64(ext4.Number("last_error_time")), 0)
		}
	}
	return fs
}

// mapperDevice returns the kernel's name for a device-mapper alias, or else the alias.
func (p *Probe) mapperDevice(alias string) string {
	devices, _ := filepath.Glob(filepath.Join(p.env.SysDir(), "block/dm-*"))
	for _, path := range devices {
		if sysfs.Text(path, "dm/name") == alias {
			return filepath.Base(path)
		}
	}
	return alias
}

// annotate adds what the kernel has logged about each filesystem that is read-only or has errors.
func annotate(filesystems []facts.Filesystem, kernel []facts.KernelLine) {
	for i, fs := range filesystems {
		if fs.ReadOnly || fs.EmergencyReadOnly || fs.Errors > 0 {
			var lines []facts.KernelLine
			for _, line := range kernel {
				if strings.Contains(line.Text, fs.DeviceName) { // This filter is far cheaper than parsing every line.
					lines = append(lines, line)
				}
			}
			filesystems[i].Kernel = kernellog.Filesystems(lines)[fs.DeviceName]
		}
	}
}
