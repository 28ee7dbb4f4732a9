package holders

import (
	"bufio"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

type inode struct {
	filesystem facts.DeviceNumber
	number     uint64
}

func numberOf(device uint64) facts.DeviceNumber {
	return facts.DeviceNumber{Major: int(unix.Major(device)), Minor: int(unix.Minor(device))}
}

func (s *userSearch) isNode(stat unix.Stat_t) bool {
	kind, number := stat.Mode&unix.S_IFMT, numberOf(stat.Rdev)
	return (kind == unix.S_IFBLK && s.wanted.hasNumber(number)) || (kind == unix.S_IFCHR && slices.Contains(s.wanted.Passthrough, number))
}

// inDev finds the volume's files in a /dev, where a container has them under any name. That asks nothing of the device.
func (s *userSearch) inDev(dir string) {
	entries, _ := os.ReadDir(dir) // What is open there is asked about too.
	for _, entry := range entries {
		var stat unix.Stat_t
		if entry.Type()&fs.ModeDevice != 0 && unix.Lstat(filepath.Join(dir, entry.Name()), &stat) == nil && s.isNode(stat) {
			s.nodes = append(s.nodes, inode{numberOf(stat.Dev), stat.Ino})
		}
	}
}

func (s *userSearch) inDescriptor(p process, fd string) {
	path := p.link("fd/" + fd) // It is empty for another user's, without DAC_READ_SEARCH.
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

// isOnDisk tells a file on a mount that is in no table from those of the kernel's own mounts.
func isOnDisk(path string) bool {
	return path != "" && !slices.ContainsFunc([]string{"/memfd:", "/dev/", "/[", "/SYSV", "/dmabuf"}, func(own string) bool { return strings.HasPrefix(path, own) })
}

// cachesAttributes lists the filesystems that answer statx on an open file from memory, given AT_STATX_DONT_SYNC.
var cachesAttributes = []string{"btrfs", "ceph", "ext2", "ext3", "ext4", "f2fs", "nfs", "nfs4", "overlay", "ramfs", "rootfs", "tmpfs", "xfs", "zfs"}

func allowsDeviceFiles(m *mount) bool {
	return slices.Contains(cachesAttributes, m.FSType) && !slices.Contains(strings.Split(m.Options, ","), "nodev")
}

// opensNode follows the descriptor's link. That cannot block on a mount for which mayHaveNodes is set.
func (s *userSearch) opensNode(p process, fd string) bool {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, filepath.Join(p.dir, "fd", fd), unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &stat)
	return err == nil && s.isNode(unix.Stat_t{Mode: uint32(stat.Mode), Rdev: unix.Mkdev(stat.Rdev_major, stat.Rdev_minor)})
}

// harmlessClients have librbd, and write no image's data with it. What rbd-nbd serves is told by its device.
var harmlessClients = []string{"cephcsi", "ceph-mgr", "rbd-nbd"}

// mapsVolume goes by the device and inode of each mapping, which outlast both its descriptor and its mount.
func (s *userSearch) mapsVolume(p process, _ mountTable) (found []*quarry) {
	file, err := os.Open(filepath.Join(p.dir, "maps"))
	if err != nil {
		return nil // Whatever refuses this has refused its namespace too.
	}
	defer func() { _ = file.Close() }()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		var mapped inode
		if fields := strings.Fields(lines.Text()); len(fields) > 5 && fields[4] != "0" {
			_, _ = fmt.Sscanf(fields[3]+" "+fields[4], "%x:%x %d", &mapped.filesystem.Major, &mapped.filesystem.Minor, &mapped.number)
			if s.wanted.hasNumber(mapped.filesystem) || slices.Contains(s.nodes, mapped) {
				return []*quarry{&s.users}
			}
			if found == nil && s.wanted.Library != "" && strings.Contains(lines.Text(), "/"+s.wanted.Library) && !slices.Contains(harmlessClients, p.text("comm")) {
				found = []*quarry{&s.clients}
			}
		}
	}
	return found
}
