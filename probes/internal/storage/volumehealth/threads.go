package volumehealth

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// thread is a directory /proc/PID/task/TID. What cannot be read of it is empty, as it may exit at any time.
type thread string

func (t thread) text(name string) string {
	content, _ := os.ReadFile(string(t) + "/" + name)
	return string(content)
}

// field returns the value of a line "KEY: VALUE".
func field(text, key string) string {
	_, rest, _ := strings.Cut("\n"+text, "\n"+key+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

func threadsOf(process string) []thread {
	var threads []thread
	for _, id := range names(process + "/task") {
		threads = append(threads, thread(process+"/task/"+id))
	}
	return threads
}

func processes(procDir string) []string {
	var dirs []string
	for _, name := range names(procDir) {
		if name[0] >= '1' && name[0] <= '9' {
			dirs = append(dirs, procDir+"/"+name)
		}
	}
	return dirs
}

// sleep is what the kernel function in which a thread sleeps tells of it.
type sleep int

const (
	// sleepUnnamed is a running thread, or any on a kernel before 5.16 that was built without frame pointers.
	sleepUnnamed sleep = iota
	sleepOnFUSE
	sleepOnPage
	sleepOnRPC
	// sleepAsDaemon is a FUSE daemon's wait for a request.
	sleepAsDaemon
	// sleepIdle is known to be no wait for storage.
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
	function := (&sysfs.Dir{Path: string(t)}).Text("wchan")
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

// threadStatus tells one sleep of a thread from the next.
type threadStatus struct {
	exists, asleep bool
	// sleeps counts the times that it has gone to sleep.
	sleeps uint64
	// signalled says that a signal waits for its system call to return.
	signalled bool
}

func (t thread) status() threadStatus {
	text := t.text("status")
	mask := func(key string) uint64 {
		bits, _ := strconv.ParseUint(field(text, key), 16, 64)
		return bits
	}
	state, _, _ := strings.Cut(field(text, "State"), " ")
	sleeps, err := strconv.ParseUint(field(text, "voluntary_ctxt_switches"), 10, 64)
	return threadStatus{
		exists: err == nil && state != "Z" && state != "X", asleep: state == "S" || state == "D" || state == "I",
		sleeps: sleeps, signalled: (mask("SigPnd")|mask("ShdPnd"))&^mask("SigBlk") != 0,
	}
}

// systemCall is the one that a thread is in. Only that of a root process is known, as the agent cannot override a file's mode.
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

// patience is how long a system call on a healthy filesystem may take.
type patience int

const (
	notOnFiles patience = iota
	prompt
	// promptUnlessPipe may be on a FIFO in the volume.
	promptUnlessPipe
	// lengthy may upload or copy a whole file.
	lengthy
	// endless waits for a lock.
	endless
)

func (c systemCall) patience() patience {
	if !c.known {
		return notOnFiles
	}
	switch c.number {
	case unix.SYS_STATFS, unix.SYS_FSTATFS, unix.SYS_STATX, unix.SYS_NEWFSTATAT, unix.SYS_FSTAT, unix.SYS_GETDENTS64,
		unix.SYS_READLINKAT, unix.SYS_FACCESSAT, unix.SYS_MKDIRAT, unix.SYS_UNLINKAT, unix.SYS_PREAD64, unix.SYS_PWRITE64:
		return prompt
	case unix.SYS_OPENAT, unix.SYS_READ, unix.SYS_WRITE:
		return promptUnlessPipe
	case unix.SYS_CLOSE, unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_SYNCFS, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_UMOUNT2:
		return lengthy
	case unix.SYS_FLOCK, unix.SYS_FCNTL:
		return endless
	}
	return notOnFiles
}

const (
	lockedAfter = 200 * time.Millisecond
	maxLocked   = 8
)

// guard makes the reads of /proc that take a lock of the process, which it may hold while it hangs.
// The kernel ends such a read when the agent exits. The zero value is ready for use.
type guard struct {
	mu sync.Mutex
	// reading has the directories of the processes that have a read under way.
	reading map[string]bool
}

// read gives up with an empty string. A process that is locked gets no second read.
func (g *guard) read(t thread, read func() string) string {
	process, _, _ := strings.Cut(string(t), "/task/")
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

func (g *guard) text(t thread, name string) string {
	return g.read(t, func() string { return t.text(name) })
}

// pathAt returns the string that a system call was given. It is only matched with mount points, and never kept.
func (g *guard) pathAt(t thread, address uint64) string {
	return g.read(t, func() string {
		memory, err := os.Open(string(t) + "/mem")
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
