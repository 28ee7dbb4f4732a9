package fuse

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	gofuse "github.com/hanwen/go-fuse/v2/fuse"
)

// Fault says how the filesystem treats each statfs, read and write.
type Fault struct {
	// Hang holds a request until the fault ends. Not even SIGKILL frees its caller, unless it is Interruptible.
	Hang, Interruptible bool
	Delay               time.Duration
	Error               syscall.Errno
	// Program limits the fault to callers whose command line starts with it.
	Program string
	// Chown applies the fault to changes of owner and mode instead.
	Chown bool
}

type faultState struct {
	mu    sync.Mutex
	fault Fault
	ended chan struct{}

	held, answered atomic.Int32
}

// Break replaces the current fault, if there is one.
func (f *FS) Break(fault Fault) {
	f.faults.mu.Lock()
	defer f.faults.mu.Unlock()
	if f.faults.ended != nil {
		close(f.faults.ended)
	}
	f.faults.fault, f.faults.ended = fault, make(chan struct{})
}

// Repair answers the requests that are held, and all later ones.
func (f *FS) Repair() { f.Break(Fault{}) }

// Held counts the requests that hang now.
func (f *FS) Held() int { return int(f.faults.held.Load()) }

// Answered counts the answered requests that match the current fault's filters.
func (f *FS) Answered() int { return int(f.faults.answered.Load()) }

func (f *faultState) apply(ctx context.Context, isChown bool) syscall.Errno {
	f.mu.Lock()
	fault, ended := f.fault, f.ended
	f.mu.Unlock()
	if fault.Chown != isChown || (fault.Program != "" && !isCalledBy(ctx, fault.Program)) {
		return fs.OK
	}
	defer f.answered.Add(1)
	if !fault.Hang {
		time.Sleep(fault.Delay)
		return fault.Error
	}
	f.held.Add(1)
	defer f.held.Add(-1)
	var interrupted <-chan struct{}
	if fault.Interruptible {
		interrupted = ctx.Done()
	}
	select {
	case <-ended:
		return fs.OK
	case <-interrupted:
		return syscall.EINTR
	}
}

func isCalledBy(ctx context.Context, program string) bool {
	caller, known := gofuse.FromContext(ctx)
	if !known {
		return false
	}
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", caller.Pid)) // It may have been killed.
	return strings.HasPrefix(string(command), program)
}
