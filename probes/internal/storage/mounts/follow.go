package mounts

import (
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// maxAge is for a change that nothing announces: xfs that is remounted read-only from another mount namespace.
	maxAge = time.Minute
	// aftermath is how long a filesystem may go on changing after a kernel line. It outlasts the kernel's rate limit.
	aftermath = 10 * time.Second
)

// follower tells when the last reading of the table no longer holds.
type follower struct {
	kubelet facts.Kubelet
	// table is kept open, since the kernel signals on it each mount, unmount and remount. It is nil if it would not.
	// It keeps the kubelet's mount namespace alive until the pass that finds the kubelet gone.
	table        *os.File
	read, looked time.Time
	lost         uint64
}

// follow is observe for a caller that looks every few seconds. It reads the table and the filesystems' counters
// only if the kernel has signalled a change or logged something about one of them, or if its log cannot be read.
func (p *Probe) follow(now time.Time, kubelet facts.Kubelet, pods []facts.Pod, kernel facts.KernelLog) facts.Mounts {
	f, lost := &p.follower, kernel.Dropped+kernel.Overruns
	holds := kubelet == f.kubelet && now.Sub(f.read) < maxAge && kernel.Health.Working && lost == f.lost &&
		!isMentioned(p.last.Filesystems, kernel.Lines, f.looked.Add(-aftermath)) && isUnchanged(f.table)
	f.looked, f.lost = now, lost
	if !holds {
		if f.table != nil {
			_ = f.table.Close() // It was only polled.
		}
		// It is opened first, so that a change during the read is signalled.
		f.kubelet, f.read, f.table = kubelet, now, openToPoll(p.process(kubelet)+"/mountinfo")
		if p.read(now, kubelet, kernel.Lines); !p.last.Health.Working {
			f.read = time.Time{}
		}
	}
	return p.withPods(now, pods)
}

// openToPoll keeps the file from Go's own poller, which would take the signal.
func openToPoll(path string) *os.File {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	var filesystem unix.Statfs_t
	if unix.Fstatfs(fd, &filesystem) != nil || filesystem.Type != unix.PROC_SUPER_MAGIC {
		_ = unix.Close(fd)
		return nil
	}
	return os.NewFile(uintptr(fd), path)
}

func isUnchanged(table *os.File) bool {
	if table == nil {
		return false
	}
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(table.Fd()), Events: unix.POLLPRI}}, 0)
	return err == nil && ready == 0
}

// isMentioned reports whether a recent line may be about one of the filesystems. btrfs may go by the name of any of its devices.
func isMentioned(filesystems []facts.Filesystem, kernel []facts.KernelLine, since time.Time) bool {
	for _, line := range slices.Backward(kernel) {
		if line.Time.Before(since) {
			break
		}
		for word := range strings.FieldsFuncSeq(line.Text, func(r rune) bool { return r != '-' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
			if slices.ContainsFunc(filesystems, func(fs facts.Filesystem) bool {
				return word == fs.DeviceName || (word == "BTRFS" && fs.Type == "btrfs")
			}) {
				return true
			}
		}
	}
	return false
}
