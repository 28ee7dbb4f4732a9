package resident

import "golang.org/x/sys/unix"

func unmap(s span) {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, s.start, s.end-s.start, unix.MADV_DONTNEED) // It fails for pages that are locked, which then stay.
}
