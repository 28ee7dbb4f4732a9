package threads

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
)

// Call is the system call that a thread is in. It is known only for a root process, since the agent cannot override a file's mode.
type Call struct {
	Known  bool
	number int
	args   [2]uint64
}

// Call reads the thread's system call.
func (g *Guard) Call(t Thread) Call { return parseCall(g.Text(t.Dir, "syscall")) }

func parseCall(text string) (call Call) {
	words := strings.Fields(text)
	const all = 9 // A thread that runs, or sleeps outside a call, has fewer.
	if len(words) != all {
		return call
	}
	number, err := strconv.Atoi(words[0])
	for i := 0; err == nil && i < len(call.args); i++ {
		call.args[i], err = strconv.ParseUint(words[i+1], 0, 64)
	}
	call.Known, call.number = err == nil, number
	return call
}

// CallKind says how long a system call may take on a healthy filesystem.
type CallKind int

// The kinds of call.
const (
	NotOnFiles CallKind = iota
	Quick
	// QuickUnlessPipe may be on a FIFO in the volume.
	QuickUnlessPipe
	// Slow may upload or copy a whole file.
	Slow
	// Endless waits for a lock.
	Endless
)

// Kind classifies the call.
func (c Call) Kind() CallKind {
	if !c.Known {
		return NotOnFiles
	}
	switch c.number {
	case unix.SYS_STATFS, unix.SYS_FSTATFS, unix.SYS_STATX, unix.SYS_NEWFSTATAT, unix.SYS_FSTAT, unix.SYS_GETDENTS64,
		unix.SYS_READLINKAT, unix.SYS_FACCESSAT, unix.SYS_MKDIRAT, unix.SYS_UNLINKAT, unix.SYS_PREAD64, unix.SYS_PWRITE64:
		return Quick
	case unix.SYS_OPENAT, unix.SYS_READ, unix.SYS_WRITE:
		return QuickUnlessPipe
	case unix.SYS_CLOSE, unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_SYNCFS, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_UMOUNT2:
		return Slow
	case unix.SYS_FLOCK, unix.SYS_FCNTL:
		return Endless
	}
	return NotOnFiles
}

// NamesFile reports whether Target can tell what the call is on.
func (c Call) NamesFile() bool {
	return c.Kind() != NotOnFiles || (c.Known && slices.Contains([]int{
		unix.SYS_READV, unix.SYS_WRITEV, unix.SYS_PREADV, unix.SYS_PWRITEV, unix.SYS_PREADV2, unix.SYS_PWRITEV2, unix.SYS_SENDFILE, unix.SYS_SYNC_FILE_RANGE,
		unix.SYS_FTRUNCATE, unix.SYS_FALLOCATE, unix.SYS_IOCTL, unix.SYS_FCHOWNAT, unix.SYS_FCHMODAT, unix.SYS_OPENAT2, unix.SYS_CHDIR, unix.SYS_EXECVE,
	}, c.number))
}

// Target returns the file that a call names, and its mount in the thread's table, or nil. The name is the thread's own, and not fit to quote.
// A call on files starts with a descriptor, a path, or AT_FDCWD and a path.
func (g *Guard) Target(t Thread, call Call, table procdir.Mounts) (name string, mount *procdir.Mount) {
	const maxDescriptor = 1 << 20
	address := call.args[0]
	switch {
	case !call.Known:
		return "", nil
	case int32(address) == unix.AT_FDCWD:
		address = call.args[1]
	case address < maxDescriptor:
		descriptor := strconv.FormatUint(address, 10)
		id, err := strconv.Atoi(procdir.Field(t.Text("fdinfo/"+descriptor), "mnt_id"))
		if err != nil {
			return "", nil
		}
		return t.Link("fd/" + descriptor), table.WithID(id)
	}
	if name = g.pathAt(t, address); name == "" {
		return "", nil
	}
	if !path.IsAbs(name) {
		name = t.Link("cwd") + "/" + name
	}
	name = path.Clean(name)
	return name, table.Under(name)
}
