package facts

import (
	"strings"
	"time"
)

// Blocked is what the process table shows of the pods that are overdue to start or stop, and of every pod while relists fail.
// It has only what two searches in a row have found.
type Blocked struct {
	// Killed has the processes of pods that sleep on although they have been killed, or have begun to exit.
	Killed []BlockedProcess
	Calls  []RuntimeCall
	// Shims has a containerd shim or a conmon of each pod that was searched, by DirUID.
	Shims map[string]Process
	// Unconfirmed says that the first search of every pod has found something, and that the second is still to come.
	Unconfirmed bool
}

// BlockedProcess is a process of which one thread waits. Its texts are fit to quote.
type BlockedProcess struct {
	Process
	PodDirUID string
	// State is the kernel's letter, such as "D". Function is where in the kernel it sleeps, and is empty if that cannot be read.
	State, Function string
	// Still says that it has not woken since the search before.
	Still bool
	// Since is when it was first seen in this sleep. It is zero if it was there when the agent started.
	Since time.Time
	// InContainer says that it is in a container's pid namespace, where it can be a tenant's program or work on a tenant's files.
	InContainer bool
	// File and Mount are what its system call names, as the process sees them. They are known only for a process of root's.
	File  string
	Mount BlockedMount
}

// BlockedMount is the mount that a process waits on.
type BlockedMount struct {
	Device             DeviceNumber
	Path, Type, Source string
}

// RuntimeCall is work that the runtime does not finish for a pod.
type RuntimeCall struct {
	// BlockedProcess is the shim, or else runc or the last of its descendants, such as a hook.
	BlockedProcess
	// Runc and Command are zero unless it is a run of runc or crun that does not end. Command is a word such as "create".
	Runc    Process
	Command string
	// Unreaped is a child of the shim's that has exited, and that the shim does not collect.
	Unreaped Process
}

// RelistsFailSince returns when the kubelet's relists began to fail. It is zero if they work, or if the kubelet has only just started.
func (l Log) RelistsFailSince(now time.Time) (since time.Time) {
	// A relist that hangs is logged only when it times out, by default after 2 minutes.
	const relistQuiet = 150 * time.Second
	// A restart of the kubelet or of the runtime logs such errors for less than this.
	const restartSpan = 8 * time.Second
	for _, s := range l.Series {
		lasts, quiet := s.Time.Sub(s.First) >= restartSpan, now.Sub(s.Time)
		stalled := s.Kind == PLEGStalled && quiet <= s.Kind.MaxQuiet() && (lasts || s.Stalled > 0)
		failed := s.Kind == RelistFailed && ((lasts && quiet <= HungAfter) || (s.EndsInTimeout() && quiet <= relistQuiet))
		if (stalled || failed) && (since.IsZero() || s.First.Before(since)) {
			since = s.First
		}
	}
	return since
}

// EndsInTimeout reports whether the error is one that ends a call which has hung.
func (s Signal) EndsInTimeout() bool { return strings.HasSuffix(s.Error, "context deadline exceeded") }
