package facts

import "time"

// Kubelet is the kubelet's process. Its times are those of the passes that noticed a change, so they can be a few seconds late.
type Kubelet struct {
	// PID is 0 while no kubelet is found.
	PID int
	// Dir is its root directory, with symlinks resolved.
	Dir string
	// Unit is its systemd unit, or the usual one. LogFile is empty if it logs to the journal. Both are fit to quote.
	Unit, LogFile string
	// Started is when the present process started.
	Started time.Time
	// Exits has the ends of the last few processes, oldest first.
	Exits   []time.Time
	Absence KubeletAbsence
	// Idle is since when the process has used next to no CPU. It is zero for one that works.
	Idle time.Time
	// Freeze is what keeps an idle process from running, if anything is seen to.
	Freeze Freeze
	// Interrupted is the last time at which the kubelet was absent or frozen, or had been idle for KubeletSettle.
	Interrupted time.Time
	// Certificate is the newest client certificate that the kubelet has. It may have been read some minutes ago.
	Certificate ClientCertificate
}

// KubeletSettle is how long a new process must run before the kubelet counts as back.
const KubeletSettle = 10 * time.Second

// KubeletAbsence is a period in which no kubelet has run for KubeletSettle. It is zero outside one.
type KubeletAbsence struct {
	Since time.Time
	// Starting says that a new process runs, which is still too young to end the period.
	Starting bool
	// Inherited says that the period began before the agent did, so Since is only when it first looked.
	Inherited bool
	// Expected says that a kubelet belongs here: one was seen, or this machine has a kubelet's files and a container runtime.
	Expected bool
	// ShuttingDown says that the machine is being shut down.
	ShuttingDown bool
}

// Freeze is what keeps a process from running. At most one field is set.
type Freeze struct {
	// Signal says that a signal such as SIGSTOP has stopped it.
	Signal bool
	// Tracer is the debugger that holds it.
	Tracer Process
	// CgroupFile is the host's path of the file that freezes its cgroup: cgroup.freeze in v2, and freezer.state in v1. It is fit to quote.
	CgroupFile string
}

// MayMissHeartbeats reports whether the process gives cause to watch the Lease. A restart does not.
func (k Kubelet) MayMissHeartbeats(now time.Time) bool {
	return (k.Absence.Expected && (k.Absence.Inherited || now.Sub(k.Absence.Since) >= KubeletSettle+5*time.Second)) ||
		(!k.Idle.IsZero() && now.Sub(k.Idle) >= KubeletSettle)
}

// ExitKind says how a message shows the end of the kubelet's process.
type ExitKind int

// The kinds of exit. The last two are systemd's lines, which only a saved log has.
const (
	ExitError ExitKind = iota + 1
	ExitPanic
	UnitFailed
	UnitStopped
)
