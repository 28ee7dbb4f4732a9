package volumehealth

import (
	"encoding/json"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const helperEnv = "NODESLEUTH_MOUNT_HELPER"

// request asks for one call on each of the paths, in order. They are all on one filesystem.
type request struct {
	ID    int
	Paths []string
	// Stat asks for lstat in place of statfs.
	Stat bool
	// AskMetadata asks for a statx that bypasses the cache before each statfs, which on CephFS reaches only a monitor.
	AskMetadata bool
}

// reply comes once with the Thread, before any call, and then once for each path.
type reply struct {
	ID     int
	Thread int
	Errno  syscall.Errno
	Space  space
}

// ServeIfHelper does the work of a Probe's helper process if this is one, until
// the parent goes away. If it reports true, the program must exit.
func ServeIfHelper() bool {
	if _, isHelper := os.LookupEnv(helperEnv); !isHelper {
		return false
	}
	// A terminal and systemd signal the whole group. The parent ends the helper.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM)

	var mu sync.Mutex
	scope, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var req request
		if scope.Decode(&req) != nil {
			return true
		}
		go serve(req, func(r reply) {
			mu.Lock()
			defer mu.Unlock()
			_ = out.Encode(r) // If this fails, the parent has gone.
		})
	}
}

// serve opens nothing, so it keeps a mount busy only during a call.
func serve(req request, send func(reply)) {
	runtime.LockOSThread() // The thread ends with the request, so a hang leaves none behind.
	send(reply{ID: req.ID, Thread: syscall.Gettid()})
	for _, path := range req.Paths {
		size, err := req.call(path)
		errno, _ := errors.AsType[syscall.Errno](err)
		send(reply{ID: req.ID, Errno: errno, Space: size})
	}
}

func (req request) call(path string) (space, error) {
	if req.Stat {
		return space{}, syscall.Lstat(path, new(syscall.Stat_t))
	}
	if req.AskMetadata {
		// Asking only for the inode's number makes the server recall nothing from other clients.
		err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_FORCE_SYNC, unix.STATX_INO, new(unix.Statx_t))
		if err != nil && !errors.Is(err, unix.ENOSYS) && !errors.Is(err, unix.EPERM) { // An old kernel or seccomp profile lacks the call.
			return space{}, err
		}
	}
	return statfs(path)
}
