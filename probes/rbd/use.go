package rbd

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// mountTable lists the host's mount points, the kubelet's and everyone else's, by the name of the block device.
// It is nil if it could not be read.
type mountTable map[string][]string

func (p *Probe) mounts(devices []facts.RBDDevice) mountTable {
	if len(devices) == 0 {
		return nil
	}
	content, err := os.ReadFile(p.mountinfo)
	if err != nil {
		return nil // The probe of the mounts reports that.
	}
	owners := map[string]string{}
	for _, device := range devices {
		for _, name := range p.stack(device.Name) {
			block := sysfs.Dir{Path: filepath.Join(p.sys, "block", name)}
			owners["/"+name], owners[block.Text("dev")] = device.Name, device.Name
		}
	}
	table := mountTable{}
	for line := range strings.Lines(string(content)) {
		const number, root, mountPoint, rest = 2, 3, 4, 5
		fields := strings.SplitN(line, " ", rest+1)
		if len(fields) <= rest {
			continue
		}
		owner := owners[fields[number]]
		if m := source.FindStringSubmatch(fields[rest]); m != nil {
			owner = m[1]
		} else if strings.Contains(fields[rest], "tmpfs ") { // A raw device, bound from /dev to a file.
			owner = owners[strings.TrimSuffix(fields[root], "//deleted")]
		}
		if owner != "" {
			table[owner] = append(table[owner], fields[mountPoint])
		}
	}
	return table
}

var (
	// source finds a partition, and btrfs, whose numbers are not the device's.
	source  = regexp.MustCompile(` /dev/(rbd\d+)(?:p\d+)? `)
	podPath = regexp.MustCompile(`/pods/([^/]+)/volumes/|/volumeDevices/publish/[^/]+/([^/]+)$`)
	// kubeletPath has the volume's name in one of its groups, unless it is a staging path without one.
	kubeletPath = regexp.MustCompile(`/pods/[^/]+/volumes/[^/]+/([^/]+)|/plugins/kubernetes\.io/[^/]+/(?:(?:pv|volumeDevices(?:/publish|/staging)?)/([^/]+))?`)
)

func (p *Probe) use(device, before facts.RBDDevice, mounts mountTable, now time.Time) facts.RBDUse {
	use := before.Use
	for _, path := range mounts[device.Name] {
		if m := kubeletPath.FindStringSubmatch(path); m != nil {
			use.ByKubelet, use.Volume = true, cmp.Or(m[1], m[2], use.Volume)
		}
		if m := podPath.FindStringSubmatch(path); m != nil {
			use.PodDirUID = cmp.Or(m[1], m[2])
		}
	}
	if use.UnmountedSince = cmp.Or(use.UnmountedSince, now); mounts == nil || len(mounts[device.Name]) > 0 {
		use.UnmountedSince = time.Time{}
	}
	if use.UnwrittenSince.IsZero() || device.Writes != before.Writes {
		use.UnwrittenSince = now
	}
	if use.IdleSince.IsZero() || device.Completed != before.Completed {
		use.IdleSince = now
	}
	use.Filesystem = !use.UnmountedSince.IsZero() && p.hasFilesystem(device.Name)
	return use
}

func (p *Probe) hasFilesystem(device string) bool {
	for _, name := range p.stack(device) {
		for _, fsType := range []string{"ext4", "xfs"} {
			if _, err := os.Stat(filepath.Join(p.sys, "fs", fsType, name)); err == nil {
				return true
			}
		}
	}
	return false
}
