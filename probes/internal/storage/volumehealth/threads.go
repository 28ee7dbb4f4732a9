package volumehealth

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// thread is a directory /proc/PID/task/TID.
type thread struct{ procdir.Dir }

func threadsOf(process procdir.Dir) []thread {
	var threads []thread
	for _, id := range sysfs.Names(process.Path("task")) {
		threads = append(threads, thread{procdir.Dir(process.Path("task/" + id))})
	}
	return threads
}

func processes(procDir string) []procdir.Dir {
	var dirs []procdir.Dir
	for _, name := range sysfs.Names(procDir) {
		if name[0] >= '1' && name[0] <= '9' {
			dirs = append(dirs, procdir.Dir(procDir+"/"+name))
		}
	}
	return dirs
}

// sleep classifies the kernel function in which a thread sleeps.
type sleep int

const (
	// sleepUnnamed is a running thread, or any on a kernel before 5.16 that was built without frame pointers.
	sleepUnnamed sleep = iota
	sleepOnFUSE
	sleepOnPage
	sleepOnRPC
	// sleepAsDaemon is a FUSE daemon's wait for a request.
	sleepAsDaemon
	// sleepIdle is a wait that has nothing to do with storage.
	sleepIdle
	sleepOther
)

// The first prefix that matches counts.
var sleeps = []struct {
	sleep    sleep
	prefixes []string
}{
	{sleepIdle, []string{"futex", "__futex", "ep_poll", "do_epoll", "hrtimer", "pipe_", "anon_pipe_", "fifo_", "wait_for_partner"}},
	{sleepAsDaemon, []string{"fuse_dev_"}},
	{sleepOnFUSE, []string{"request_wait_answer", "fuse_", "__fuse_"}},
	{sleepOnRPC, []string{"rpc_wait_bit_killable"}},
	{sleepOnPage, []string{"folio_wait_", "__folio_lock", "wait_on_page_", "__lock_page"}},
}

func (t thread) sleep() sleep {
	function := sysfs.Text(string(t.Dir), "wchan")
	if function == "" || function == "0" {
		return sleepUnnamed
	}
	for _, known := range sleeps {
		for _, prefix := range known.prefixes {
			if strings.HasPrefix(function, prefix) {
				return known.sleep
			}
		}
	}
	return sleepOther
}

// threadStatus has what is needed to tell whether a thread has woken since the last pass.
type threadStatus struct {
	exists, asleep bool
	// sleeps counts the times that it has gone to sleep.
	sleeps uint64
	// signalled says that a signal waits for its system call to return.
	signalled bool
}

func (t thread) status() threadStatus {
	text := t.Text("status")
	mask := func(key string) uint64 {
		bits, _ := strconv.ParseUint(procdir.Field(text, key), 16, 64)
		return bits
	}
	state, _, _ := strings.Cut(procdir.Field(text, "State"), " ")
	sleeps, err := strconv.ParseUint(procdir.Field(text, "voluntary_ctxt_switches"), 10, 64)
	return threadStatus{
		exists: err == nil && state != "Z" && state != "X", asleep: state == "S" || state == "D" || state == "I",
		sleeps: sleeps, signalled: (mask("SigPnd")|mask("ShdPnd"))&^mask("SigBlk") != 0,
	}
}

// systemCall is the call that a thread is in. It is known only for a root process, since the agent cannot override a file's mode.
type systemCall struct {
	known  bool
	number int
	args   [2]uint64
}

func parseSystemCall(text string) (call systemCall) {
	words := strings.Fields(text)
	const all = 9 // A thread that runs, or sleeps outside a call, has fewer.
	if len(words) != all {
		return call
	}
	number, err := strconv.Atoi(words[0])
	for i := 0; err == nil && i < len(call.args); i++ {
		call.args[i], err = strconv.ParseUint(words[i+1], 0, 64)
	}
	call.known, call.number = err == nil, number
	return call
}

// callKind says how long a system call may take on a healthy filesystem.
type callKind int

const (
	notOnFiles callKind = iota
	quick
	// quickUnlessPipe may be on a FIFO in the volume.
	quickUnlessPipe
	// slow may upload or copy a whole file.
	slow
	// endless waits for a lock.
	endless
)

func (c systemCall) callKind() callKind {
	if !c.known {
		return notOnFiles
	}
	switch c.number {
	case unix.SYS_STATFS, unix.SYS_FSTATFS, unix.SYS_STATX, unix.SYS_NEWFSTATAT, unix.SYS_FSTAT, unix.SYS_GETDENTS64,
		unix.SYS_READLINKAT, unix.SYS_FACCESSAT, unix.SYS_MKDIRAT, unix.SYS_UNLINKAT, unix.SYS_PREAD64, unix.SYS_PWRITE64:
		return quick
	case unix.SYS_OPENAT, unix.SYS_READ, unix.SYS_WRITE:
		return quickUnlessPipe
	case unix.SYS_CLOSE, unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_SYNCFS, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_UMOUNT2:
		return slow
	case unix.SYS_FLOCK, unix.SYS_FCNTL:
		return endless
	}
	return notOnFiles
}

const (
	lockedAfter = 200 * time.Millisecond
	maxLocked   = 8
)

// guard puts a time limit on the reads of /proc that take a lock of the target process, which a hung process may hold.
// The kernel ends such a read when the agent exits. The zero value is ready for use.
type guard struct {
	mu sync.Mutex
	// reading has the directories of the processes that have a read under way.
	reading map[string]bool
}

// read returns "" if the time is up. It starts no second read of a process until the first has ended.
func (g *guard) read(dir procdir.Dir, read func() string) string {
	process, _, _ := strings.Cut(string(dir), "/task/")
	if !g.begin(process) {
		return ""
	}
	result := make(chan string, 1)
	go func() {
		text := read()
		g.mu.Lock()
		delete(g.reading, process)
		g.mu.Unlock()
		result <- text
	}()
	select {
	case text := <-result:
		return text
	case <-time.After(lockedAfter):
		return ""
	}
}

func (g *guard) begin(process string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.reading[process] || len(g.reading) >= maxLocked {
		return false
	}
	if g.reading == nil {
		g.reading = map[string]bool{}
	}
	g.reading[process] = true
	return true
}

func (g *guard) text(dir procdir.Dir, name string) string {
	return g.read(dir, func() string { return dir.Text(name) })
}

// pathAt returns the string that a system call was given. It is only matched with mount points, and never kept.
func (g *guard) pathAt(t thread, address uint64) string {
	return g.read(t.Dir, func() string {
		memory, err := os.Open(t.Path("mem"))
		if err != nil {
			return ""
		}
		defer func() { _ = memory.Close() }()
		buffer := make([]byte, 512)
		n, _ := memory.ReadAt(buffer, int64(address)) // It is short at the end of a mapping.
		path, _, _ := strings.Cut(string(buffer[:n]), "\x00")
		return path
	})
}
