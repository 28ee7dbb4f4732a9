// Package threads reads from /proc where a thread is blocked. It touches no file of that thread's, so a hung mount cannot block it.
package threads

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// Thread is a directory /proc/PID/task/TID.
type Thread struct{ procdir.Dir }

// Of lists the threads of a process.
func Of(process procdir.Dir) []Thread {
	var threads []Thread
	for _, id := range sysfs.Names(process.Path("task")) {
		threads = append(threads, Thread{procdir.Dir(process.Path("task/" + id))})
	}
	return threads
}

// Processes lists the directories of all processes.
func Processes(procDir string) []procdir.Dir {
	var dirs []procdir.Dir
	for _, name := range sysfs.Names(procDir) {
		if name[0] >= '1' && name[0] <= '9' {
			dirs = append(dirs, procdir.Dir(procDir+"/"+name))
		}
	}
	return dirs
}

// Sleep classifies the kernel function in which a thread sleeps.
type Sleep int

// The kinds of sleep.
const (
	// SleepUnnamed is a running thread, or any on a kernel before 5.16 that was built without frame pointers.
	SleepUnnamed Sleep = iota
	SleepOnFUSE
	SleepOnPage
	SleepOnRPC
	// SleepAsDaemon is a FUSE daemon's wait for a request.
	SleepAsDaemon
	// SleepIdle is a wait that has nothing to do with storage.
	SleepIdle
	SleepOther
)

// The first prefix that matches counts.
var sleeps = []struct {
	sleep    Sleep
	prefixes []string
}{
	{SleepIdle, []string{"futex", "__futex", "ep_poll", "do_epoll", "hrtimer", "pipe_", "anon_pipe_", "fifo_", "wait_for_partner"}},
	{SleepAsDaemon, []string{"fuse_dev_"}},
	{SleepOnFUSE, []string{"request_wait_answer", "fuse_", "__fuse_"}},
	{SleepOnRPC, []string{"rpc_wait_bit_killable"}},
	{SleepOnPage, []string{"folio_wait_", "__folio_lock", "wait_on_page_", "__lock_page"}},
}

// Function names the kernel function in which the thread sleeps. It is empty if the kernel does not say.
func (t Thread) Function() string {
	if function := sysfs.Text(string(t.Dir), "wchan"); function != "0" {
		return function
	}
	return ""
}

// Sleep classifies the thread's Function.
func (t Thread) Sleep() Sleep {
	function := t.Function()
	if function == "" {
		return SleepUnnamed
	}
	for _, known := range sleeps {
		for _, prefix := range known.prefixes {
			if strings.HasPrefix(function, prefix) {
				return known.sleep
			}
		}
	}
	return SleepOther
}

// Status has what is needed to tell whether a thread has woken since the last pass.
type Status struct {
	// State is the kernel's letter, such as "D".
	State          string
	Exists, Asleep bool
	// Sleeps counts the times that it has gone to sleep.
	Sleeps uint64
	// Signalled says that a signal waits for its system call to return.
	Signalled bool
	// Killed says that this signal is SIGKILL.
	Killed bool
	// Exiting says that it has given up its memory, as a thread does early in its exit. A kernel thread never had any.
	Exiting bool
}

// Status is zero for a thread that has gone.
func (t Thread) Status() Status { return ParseStatus(t.Text("status")) }

// ParseStatus reads the file status of a thread or a process.
func ParseStatus(text string) Status {
	mask := func(key string) uint64 {
		bits, _ := strconv.ParseUint(procdir.Field(text, key), 16, 64)
		return bits
	}
	state, _, _ := strings.Cut(procdir.Field(text, "State"), " ")
	sleeps, err := strconv.ParseUint(procdir.Field(text, "voluntary_ctxt_switches"), 10, 64)
	pending := mask("SigPnd") | mask("ShdPnd")
	return Status{
		State: strings.Clone(state), Exiting: err == nil && procdir.Field(text, "VmSize") == "", Exists: err == nil && state != "Z" && state != "X", Asleep: state == "S" || state == "D" || state == "I",
		Sleeps: sleeps, Signalled: pending&^mask("SigBlk") != 0, Killed: pending&(1<<(unix.SIGKILL-1)) != 0,
	}
}
