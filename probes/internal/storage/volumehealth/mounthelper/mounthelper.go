// Package mounthelper is the child process that makes the calls on mounts which may never return, and the protocol that it speaks.
//
// The child is a copy of the running program. It does its work in this package's init, and exits there.
// This package imports little, so it is initialized early, and the child never builds the rules' patterns or Kubernetes' types.
package mounthelper

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Env marks a process as the child. It reads each Request from its standard input, and writes each Reply to its standard output, as JSON.
const Env = "NODESLEUTH_MOUNT_HELPER"

// Request asks for one call on each of the paths, in order. They are all on one filesystem.
type Request struct {
	ID    int
	Paths []string
	// Stat asks for lstat in place of statfs.
	Stat bool
	// AskMetadata asks for a statx that bypasses the cache before each statfs, which on CephFS reaches only a monitor.
	AskMetadata bool
}

// Reply comes once with the Thread, before any call, and then once for each path.
type Reply struct {
	ID     int
	Thread int
	Errno  syscall.Errno
	Space  Space
}

// Space is the answer to a statfs. FreeBytes leaves out what only root may use.
type Space struct{ Bytes, FreeBytes, Inodes, FreeInodes uint64 }

// Statfs blocks for as long as the filesystem does.
func Statfs(path string) (Space, error) {
	var s syscall.Statfs_t
	err := syscall.Statfs(path, &s)
	block := uint64(cmp.Or(s.Frsize, s.Bsize))
	return Space{Bytes: s.Blocks * block, FreeBytes: s.Bavail * block, Inodes: s.Files, FreeInodes: s.Ffree}, err
}

func init() {
	if _, ok := os.LookupEnv(Env); ok {
		serveAll()
		os.Exit(0)
	}
}

// serveAll returns when the parent has gone.
func serveAll() {
	// A terminal and systemd signal the whole group. The parent ends the helper.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM)

	var mu sync.Mutex
	scope, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var req Request
		if scope.Decode(&req) != nil {
			return
		}
		go serve(req, func(r Reply) {
			mu.Lock()
			defer mu.Unlock()
			_ = out.Encode(r) // If this fails, the parent has gone.
		})
	}
}

// serve opens nothing, so it keeps a mount busy only during a call.
func serve(req Request, send func(Reply)) {
	runtime.LockOSThread() // The thread ends with the request, so a hang leaves none behind.
	send(Reply{ID: req.ID, Thread: syscall.Gettid()})
	for _, path := range req.Paths {
		size, err := req.call(path)
		errno, _ := errors.AsType[syscall.Errno](err)
		send(Reply{ID: req.ID, Errno: errno, Space: size})
	}
}

func (req Request) call(path string) (Space, error) {
	if req.Stat {
		return Space{}, syscall.Lstat(path, new(syscall.Stat_t))
	}
	if req.AskMetadata {
		// Asking only for the inode's number makes the server recall nothing from other clients.
		err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_FORCE_SYNC, unix.STATX_INO, new(unix.Statx_t))
		if err != nil && !errors.Is(err, unix.ENOSYS) && !errors.Is(err, unix.EPERM) { // An old kernel or seccomp profile lacks the call.
			return Space{}, err
		}
	}
	return Statfs(path)
}
