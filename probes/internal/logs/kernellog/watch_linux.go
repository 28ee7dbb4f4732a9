package kernellog

import (
	"path/filepath"

	"golang.org/x/sys/unix"
)

// watchRing returns a function that reports true only if nothing has been logged since its last call.
// That avoids a read, for which the kernel formats its whole ring buffer however little is asked for.
//
// It polls /proc/kmsg but never reads it, since a read would take records from a syslog daemon. The descriptors stay open until the process ends.
func watchRing(procDir string) (isQuiet func() bool) {
	cannotTell := func() bool { return false }
	kmsg, err := unix.Open(filepath.Join(procDir, "kmsg"), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return cannotTell
	}
	edges, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		_ = unix.Close(kmsg)
		return cannotTell
	}
	if unix.EpollCtl(edges, unix.EPOLL_CTL_ADD, kmsg, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET}) != nil {
		_, _ = unix.Close(kmsg), unix.Close(edges)
		return cannotTell
	}
	return func() bool {
		if events, err := unix.EpollWait(edges, make([]unix.EpollEvent, 1), 0); err != nil || events > 0 {
			return false
		}
		// If a syslog daemon has read the new records, epoll no longer reports them. So an empty file proves nothing.
		unread, err := unix.Poll([]unix.PollFd{{Fd: int32(kmsg), Events: unix.POLLIN}}, 0)
		return err == nil && unread > 0
	}
}
