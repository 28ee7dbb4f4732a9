package holders

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

type inode struct {
	filesystem facts.DeviceNumber
	number     uint64
}

func (s *userSearch) isNode(stat unix.Stat_t) bool {
	kind, number := stat.Mode&unix.S_IFMT, sysfs.DeviceNumberOf(stat.Rdev)
	return (kind == unix.S_IFBLK && s.wanted.hasNumber(number)) || (kind == unix.S_IFCHR && slices.Contains(s.wanted.Passthrough, number))
}

// inDev finds the volume's device files in a /dev, where a container may have them under any name. It does not touch the device.
func (s *userSearch) inDev(dir string) {
	entries, _ := os.ReadDir(dir) // If this fails, opensNode still finds the files that are open.
	for _, entry := range entries {
		var stat unix.Stat_t
		if entry.Type()&fs.ModeDevice != 0 && unix.Lstat(filepath.Join(dir, entry.Name()), &stat) == nil && s.isNode(stat) {
			s.nodes = append(s.nodes, inode{sysfs.DeviceNumberOf(stat.Dev), stat.Ino})
		}
	}
}

func (s *userSearch) inDescriptor(p process, fd string) {
	path := p.Link("fd/" + fd) // It is empty for another user's, without DAC_READ_SEARCH.
	if path != "" && path[0] != '/' {
		return
	}
	mountID, number := p.openFile(fd)
	on, isListed := s.mounts[mountID]
	var holds bool
	switch {
	case mountID == 0: // It has been closed.
	case on.isVolume, s.wanted.hasPath(path), slices.Contains(s.nodes, inode{on.filesystem, number}):
		holds = true
	case on.mayHaveNodes:
		holds = s.opensNode(p, fd)
	case !isListed:
		// A device that was bound to a file, and unmounted lazily, has lost its name.
		isNode := len(path) <= 1 && slices.ContainsFunc(s.nodes, func(node inode) bool { return node.number == number })
		wasOurs := slices.Contains(s.wanted.Unmounted, mountID)
		if holds = (isNode && (wasOurs || path == "/")) || (wasOurs && s.wanted.isLive()); !holds && isOnDisk(path) {
			heldBy(p, facts.OpenFile, &s.detached)
		}
	}
	if holds {
		heldBy(p, facts.OpenFile, &s.users)
	}
}

// isOnDisk reports false for a file on one of the kernel's internal mounts, which are in no mount table either.
func isOnDisk(path string) bool {
	return path != "" && !slices.ContainsFunc([]string{"/memfd:", "/dev/", "/[", "/SYSV", "/dmabuf"}, func(own string) bool { return strings.HasPrefix(path, own) })
}

// cachesAttributes lists the filesystems that answer statx on an open file from memory, given AT_STATX_DONT_SYNC.
var cachesAttributes = []string{"btrfs", "ceph", "ext2", "ext3", "ext4", "f2fs", "nfs", "nfs4", "overlay", "ramfs", "rootfs", "tmpfs", "xfs", "zfs"}

func allowsDeviceFiles(m *procdir.Mount) bool {
	return slices.Contains(cachesAttributes, m.FSType) && !procdir.HasOption(m.Options, "nodev")
}

// opensNode follows the descriptor's link. That cannot block on a mount for which mayHaveNodes is set.
func (s *userSearch) opensNode(p process, fd string) bool {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, p.Path("fd/"+fd), unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &stat)
	return err == nil && s.isNode(unix.Stat_t{Mode: uint32(stat.Mode), Rdev: unix.Mkdev(stat.Rdev_major, stat.Rdev_minor)})
}

// harmlessClients load librbd but write no image's data with it. An image that rbd-nbd serves is found through its device.
var harmlessClients = []string{"cephcsi", "ceph-mgr", "rbd-nbd"}

// mapsVolume compares the device and inode of each mapping, which remain after the file is closed and its mount has gone.
func (s *userSearch) mapsVolume(p process, _ procdir.Mounts) (found []*target) {
	for line := range p.mappings {
		var mapped inode
		if fields := strings.Fields(line); len(fields) > 5 && fields[4] != "0" {
			_, _ = fmt.Sscanf(fields[3]+" "+fields[4], "%x:%x %d", &mapped.filesystem.Major, &mapped.filesystem.Minor, &mapped.number)
			if s.wanted.hasNumber(mapped.filesystem) || slices.Contains(s.nodes, mapped) {
				return []*target{&s.users}
			}
			if found == nil && s.wanted.Library != "" && strings.Contains(line, "/"+s.wanted.Library) && !slices.Contains(harmlessClients, p.Text("comm")) {
				found = []*target{&s.clients}
			}
		}
	}
	return found
}
