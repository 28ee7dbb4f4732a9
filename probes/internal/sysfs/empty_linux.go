package sysfs

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// IsEmptyDir reports whether name is an empty directory. From Linux 5.6, it cannot enter a mount that has just appeared there.
func IsEmptyDir(parentPath, name string) bool {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	parent, err := unix.Open(parentPath, flags, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(parent) }()
	fd, err := unix.Openat2(parent, name, &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_NO_XDEV})
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		fd, err = unix.Openat(parent, name, flags, 0)
	}
	if err != nil {
		return false
	}
	dir := os.NewFile(uintptr(fd), name)
	defer func() { _ = dir.Close() }()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}
