package volumehealth

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// superblock is a filesystem's entry in sysfs, which exists for as long as the filesystem does, even if it is in no mount table.
type superblock struct {
	// inode is that of its own entry, if it has one. A later filesystem gets the same name, but another inode.
	inode uint64
	// spare is for the types whose entries are only numbered, such as "ceph-7". It counts the entries beyond those of the mounted volumes.
	spare int
}

// superblocks reads the entries for one pass.
type superblocks struct {
	sysDir  string
	mounted volumes
	// spares is by type.
	spares map[string]int
}

func inodeOf(path string) uint64 {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) != nil {
		return 0
	}
	return stat.Ino
}

func (s *superblocks) of(v volume) superblock {
	if v.isNFS() || isFUSE(v.FSType) {
		return superblock{inode: inodeOf(filepath.Join(s.sysDir, "class/bdi", v.Device.String()))}
	}
	spare, known := s.spares[v.FSType]
	if known {
		return superblock{spare: spare}
	}
	for _, name := range sysfs.Names(filepath.Join(s.sysDir, "class/bdi")) {
		if strings.HasPrefix(name, v.FSType+"-") {
			spare++
		}
	}
	for _, mounts := range s.mounted {
		if mounts[0].FSType == v.FSType && !mounts[0].unmounted {
			spare--
		}
	}
	if s.spares == nil {
		s.spares = map[string]int{}
	}
	s.spares[v.FSType] = spare
	return superblock{spare: spare}
}

// isAnother reports whether a filesystem has taken over the device number of the one that was seen.
func (s *superblocks) isAnother(v volume, seen superblock) bool {
	return seen.inode != 0 && s.of(v).inode != seen.inode
}

// lives reports whether a filesystem that has left the mount table still exists.
func (s *superblocks) lives(v volume, seen superblock) bool {
	now := s.of(v)
	return (seen.inode != 0 && now.inode == seen.inode) || (seen.spare >= 0 && now.spare > seen.spare)
}
