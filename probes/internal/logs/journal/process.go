//go:build linux && cgo

package journal

import (
	"os"
	"os/exec"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// timerSlack is how late the kernel may wake the reader from a sleep. While a program calls C, Go's
// monitor thread wakes every 20 µs, which at the usual slack takes a tenth of the reader's CPU.
const timerSlack = 2 * time.Millisecond

// startReader gives timerSlack to all the reader's threads. A thread can set only its own, and a child inherits it.
func startReader(reader *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	setTimerSlack(timerSlack)
	defer setTimerSlack(0) // The thread's default.
	return reader.Start()
}

func setTimerSlack(slack time.Duration) {
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0) // The usual slack serves too.
}

// widenPipe lets the reader go on while its parent works. Each wait for the other costs several lines' worth of CPU.
func widenPipe(pipe *os.File) {
	_, _ = unix.FcntlInt(pipe.Fd(), unix.F_SETPIPE_SZ, 1<<20) // The usual size serves too.
}
