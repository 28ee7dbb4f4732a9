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
	// maxAge bounds the age of a reading. xfsAge is for the one change that nothing announces: xfs remounted read-only from another mount namespace.
	maxAge, xfsAge = 15 * time.Minute, time.Minute
	// settleTime is how long a filesystem may go on changing after a kernel line. It is longer than the kernel's rate limit.
	settleTime = 10 * time.Second
)

// follower detects when the last reading of the mount table is out of date.
type follower struct {
	kubelet facts.Kubelet
	// table is kept open, since the kernel signals each mount, unmount and remount on it. It is nil if the file cannot be polled.
	// It keeps the kubelet's mount namespace alive until the pass that finds the kubelet gone.
	table          *os.File
	read, lastPass time.Time
	lost           uint64
	// outdated says that a sample has taken the kernel's signal. blind says that a filesystem could fail without a line that the agent reads.
	outdated, blind bool
}

// HasNews implements probes.Sampler.
func (p *Probe) HasNews(time.Time) bool {
	f := &p.follower
	f.outdated = f.outdated || !isUnchanged(f.table)
	return f.outdated || f.blind
}

// follow returns the mounts. It reads the table and the filesystems' counters again only if the kernel has signalled
// a change, has logged something about one of them, or its log cannot be read.
func (p *Probe) follow(now time.Time, kubelet facts.Kubelet, pods []facts.Pod, kernel facts.KernelLog, kernelWorks bool) facts.Mounts {
	f, lost := &p.follower, kernel.Dropped+kernel.Overruns
	age := maxAge
	if slices.ContainsFunc(p.last.Filesystems, func(fs facts.Filesystem) bool { return fs.Type == "xfs" }) {
		age = xfsAge
	}
	isCurrent := kubelet.PID == f.kubelet.PID && kubelet.Dir == f.kubelet.Dir && now.Sub(f.read) < age && kernelWorks && lost == f.lost &&
		!isMentioned(p.last.Filesystems, kernel.Lines, f.lastPass.Add(-settleTime)) && !f.outdated && isUnchanged(f.table)
	f.lastPass, f.lost, f.outdated = now, lost, false
	if !isCurrent {
		if f.table != nil {
			_ = f.table.Close() // It was only polled.
		}
		// It is opened first, so that a change during the read is signalled.
		f.kubelet, f.read, f.table = kubelet, now, openToPoll(p.process(kubelet)+"/mountinfo")
		if p.read(now, kubelet, kernel.Lines); !p.health.Working {
			f.read = time.Time{}
		}
	}
	f.blind = !kernelWorks && len(p.last.Filesystems) > 0
	return p.withPods(now, pods)
}

// openToPoll bypasses Go's own poller, which would consume the kernel's signal.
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
