//go:build linux && cgo

package reader

import (
	"os"
	"os/exec"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// timerSlack is how late the kernel may wake the reader from a sleep. While a program calls C, Go's
// monitor thread wakes every 20 µs. With the default slack, that takes a tenth of the reader's CPU.
const timerSlack = 2 * time.Millisecond

// Start starts the reader with timerSlack. A thread can set only its own slack, and a child inherits it.
func Start(reader *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	setTimerSlack(timerSlack)
	defer setTimerSlack(0) // 0 restores the thread's default.
	return reader.Start()
}

func setTimerSlack(slack time.Duration) {
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0) // The default slack works too.
}

// widenPipe lets the reader write ahead while its parent is busy. Each wait for the parent costs as much CPU as several lines.
func widenPipe(pipe *os.File) {
	_, _ = unix.FcntlInt(pipe.Fd(), unix.F_SETPIPE_SZ, 1<<20) // The default size works too.
}
