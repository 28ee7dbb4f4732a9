package kernellog

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/substr"
)

type savedPattern struct {
	kind    facts.KernelKind
	pattern *regexp.Regexp
}

// savedPatterns are for saved logs only, because the agent sees these problems in the node's state. A pattern's group is the subject.
var savedPatterns = sync.OnceValue(func() []savedPattern {
	return []savedPattern{
		{facts.PeerBack, regexp.MustCompile(`^(?:nfs: server (\S+) OK|ceph: (?:\[[^\]]*\]: )?(mds\d+) (?:came back|caps renewed|reconnect success)|libceph[^:]*: (osd\d+) (?:up|down)|(\S+): remaining active paths: [1-9])`)},
		{facts.ServerSilent, regexp.MustCompile(`^(?:nfs: server (\S+) not responding|ceph: (?:\[[^\]]*\]: )?(mds\d+) (?:hung|caps stale)|CIFS:? VFS: (?:Server )?\\*(\S+) has not responded)`)},
		{facts.HandleStale, regexp.MustCompile(`^NFS: (?:server (\S+) error: fileid changed|.*(?:[Ss]tale file handle|error -116\b))`)},
		{facts.CephFSEvicted, regexp.MustCompile(`^ceph\b.*\b(mds\d+) (?:session bl[ao]cklisted|rejected session|reconnect denied)`)},
		{facts.CephBlocklisted, regexp.MustCompile(`^(?:lib)?ceph\b.*\bbl[ao]cklisted`)},
		{facts.SessionLost, regexp.MustCompile(`^ *(session\d+): session recovery timed out`)},
		{facts.PathDropped, regexp.MustCompile(`^device-mapper: multipath: .*Failing path (\d+:\d+)`)},
		{facts.NoPathLeft, regexp.MustCompile(`^(\S+): remaining active paths: 0`)},
		{facts.CephLacksFeature, regexp.MustCompile(`^(?:rbd: image (\S+): image uses unsupported features|libceph\b.*(?:feature set mismatch|missing required protocol features))`)},
		{facts.CephRejectsKey, regexp.MustCompile(`^libceph\b.*(?:authentication failed|auth method '\w+' error -|no secret set|bad option at 'secret)`)},
		{facts.ImageMissing, regexp.MustCompile(`^rbd: (?:image|pool|snap) (\S+) does not exist`)},
		{facts.CephMapUnreadable, regexp.MustCompile(`^libceph\b.*(?:no match of type \d+ in addrvec|corrupt (?:full|inc) osdmap|problem decoding monmap)`)},
		{facts.OSDUnreachable, regexp.MustCompile(`^libceph[^:]*: ((?:osd|mds)\d+) \S+ (?:connect error|wrong peer at address|socket error on write|socket closed \(con state (?:CONNECTING|V[12]_BANNER))`)},
		{facts.MonitorUnreachable, regexp.MustCompile(`^libceph[^:]*: (?:connect (?:\(\d\))?(\S+) error -|mon\d+ (?:\(\d\))?(\S+) (?:connection failed|wrong peer at address))`)},
		{facts.ImageLocked, regexp.MustCompile(`^rbd: (rbd\d+): (?:peer will not release lock|failed to bl[ao]cklist client|failed to (?:acquire (?:exclusive )?lock|request lock|lock header|break (?:header )?lock))`)},
		{facts.LoginRefused, regexp.MustCompile(`^CIFS:? (?:VFS: (?:\\\\(\S+) )?(?:Send error in SessSetup|cifs_mount failed w/return code) = -13\b|Status code returned \w+ (?:NT_)?STATUS_LOGON_FAILURE)`)},
		{facts.IOFailed, regexp.MustCompile(`^(?:rbd: (rbd\d+): +(?:read |write )?result -\d+|end_request: [\w/ ]+ error, dev ([^ ,]+),|JBD2: .*(?:IO|I/O|Error -5).* (?:for|on) (\S+?)-\d+|Aborting journal on device (\S+?)-\d+` +
			`|sd [\d:]+ (?:\[(\w+)\] )?(?:rejecting I/O to offline device|(?:tag#\d+ +)?Sense Key : (?:Medium|Hardware) Error))`)},
		{facts.ForcedReadOnly, regexp.MustCompile(`^Remounting filesystem read-only`)},
	}
})

var (
	// These are of older kernels, or come before the filesystem gives up.
	savedShutDown = regexp.MustCompile(`Shutting down filesystem|^xfs_do_force_shutdown|^xfs_log_force: error -?5`)
	savedDamage   = regexp.MustCompile(`(?i)run xfs_repair|Internal error|deleted inode referenced|bad entry in directory|bad header/extent|clusters in bitmap|bad (?:block|inode) bitmap|freeing already freed|log mount/recovery failed|error loading journal`)
	savedIOError  = regexp.MustCompile(`I/O error|IO failure|reading directory|unable to read (?:itable|inode) block|aborted journal|Journal has aborted`)
	// No volume is on a floppy or a CD, and their drives fail whenever they are probed.
	emptyDrive = regexp.MustCompile(`^(?:fd|sr)\d`)

	hungTask     = regexp.MustCompile(`^INFO: task (.+):\d+ blocked for more than \d+ seconds`)
	deviceThread = regexp.MustCompile(`^(?:jbd2|xfsaild|xfs-\w+)/([a-z]+-?\d*)`)
	otherFrame   = regexp.MustCompile(`(?:rtnl_|_net_ns|netdev|cgroup|_rcu|rcu_|pid_ns|nvidia)\w*\+0x`)
	storageFrame = regexp.MustCompile(`\[(rbd|libceph|ceph|nfs|nfsv[34]|sunrpc|cifs|fuse|xfs|ext4|jbd2)\]$|\b(rbd|ceph|nfs|fuse|xfs|ext4|jbd2)_\w+\+0x`)
)

// maxTrace is how many lines after a hung task's may be of its call trace.
const maxTrace = 60

// Saved classifies the lines of one kernel's saved log, in order. The zero value is ready for use.
type Saved struct {
	// hung is the line that reported a blocked task, and trace is how many more lines may be its call trace.
	hung  string
	trace int
	// hasReport is true once the log has reported any blocked task. asleep is true within the trace of a sleeping task that no report came before.
	hasReport, asleep bool
}

// IsStorageMessage reports whether a line without a prefix is a kernel message about storage.
func IsStorageMessage(text string) bool {
	text = withoutFields(text)
	return strings.HasPrefix(text, "INFO: task ") || (strings.Contains(text, "+0x") && storageFrame.MatchString(text)) ||
		(mayBeAboutStorage(text) && (storage.MatchString(text) || parseSaved(text).Kind != 0))
}

// mayBeAboutStorage is a cheap test that keeps most lines away from the patterns.
func mayBeAboutStorage(text string) bool {
	return strings.Contains(text, " error") || strings.Contains(text, " capacity ") || strings.Contains(text, "session recovery") ||
		strings.Contains(text, " active paths: ") || strings.Contains(text, "offline device") || strings.Contains(text, "Sense Key") || slices.ContainsFunc(
		[]string{"EXT", "XFS", "BTRFS", "JBD2", "Aborting", "Remounting", "rbd", "libceph", "ceph", "nfs", "NFS", "CIFS", "device-mapper"},
		func(start string) bool { return strings.HasPrefix(text, start) })
}

// Ends returns the signals that show that a problem is over.
func Ends(problem facts.KernelSignal) []facts.KernelSignal {
	switch problem.Kind {
	case facts.MonitorLost, facts.MonitorUnreachable:
		return []facts.KernelSignal{{Kind: facts.PeerBack}}
	case facts.TaskBlocked:
		return []facts.KernelSignal{{Kind: facts.TaskElsewhere}}
	case facts.ServerSilent, facts.OSDUnreachable, facts.NoPathLeft:
		return []facts.KernelSignal{{Kind: facts.PeerBack, Subject: problem.Subject}}
	case facts.FilesystemDamaged, facts.FilesystemShutDown: // xfs says that it is mounting before it finds the damage, and again at each retry.
		return nil
	default:
		return []facts.KernelSignal{{Kind: facts.DeviceMounted, Subject: problem.Subject}, {Kind: facts.DeviceAttached, Subject: problem.Subject}}
	}
}

// Read returns a line's signal, and the line that is the evidence for it.
func (s *Saved) Read(text string) (facts.KernelSignal, string) {
	text = withoutFields(text)
	if m := hungTask.FindStringSubmatch(text); m != nil {
		s.hasReport = true
		if device := deviceThread.FindStringSubmatch(m[1]); device != nil {
			s.trace = 0
			return facts.KernelSignal{Kind: facts.TaskHung, Subject: strings.TrimSuffix(device[1], "-")}, text
		}
		s.hung, s.trace = strings.Clone(text), maxTrace
		return facts.KernelSignal{Kind: facts.TaskBlocked}, text
	} else if s.trace > 0 {
		s.trace--
		// A frame with a question mark is left over from an earlier call.
		if m := storageFrame.FindStringSubmatch(text); m != nil && !strings.Contains(text, "? ") {
			s.trace = 0
			return facts.KernelSignal{Kind: facts.TaskHung, Subject: cmp.Or(m[1:]...)}, s.hung
		} else if otherFrame.MatchString(text) {
			return facts.KernelSignal{Kind: facts.TaskElsewhere}, text
		}
	}
	// An excerpt may start below the report. The trace of a crash or a warning is of a task that runs.
	if !s.hasReport && !strings.Contains(text, "? ") {
		isFrame := strings.Contains(text, "+0x")
		if s.asleep = isFrame && (s.asleep || strings.Contains(text, "schedule+0x")); s.asleep && storageFrame.MatchString(text) {
			return facts.KernelSignal{Kind: facts.TaskBlocked}, text
		}
	}
	switch signal := parseSaved(text); {
	case emptyDrive.MatchString(signal.Subject):
		return facts.KernelSignal{}, text
	case signal.Kind != 0:
		return signal, text
	}
	for _, words := range troubles {
		if strings.Contains(text, words) {
			return facts.KernelSignal{Kind: facts.OtherTrouble, Subject: words}, text
		}
	}
	// The wording of a storage error varies with the kernel, and with what was put before it.
	if substr.ContainsAny(text, "I/O error", "-fs error", "Corruption detected", "Remounting filesystem read-only") && !optionalRequest.MatchString(text) && !substr.ContainsAny(text, "dev fd", "dev sr") {
		return facts.KernelSignal{Kind: facts.OtherTrouble, Subject: "storage error"}, text
	}
	return facts.KernelSignal{}, text
}

// withoutFields removes what dmesg's options and the kernel's configuration put in brackets before a message: a delta, a second time, the caller.
func withoutFields(text string) string {
	for strings.HasPrefix(text, "[") {
		_, rest, closed := strings.Cut(text, "]")
		if !closed {
			break
		}
		text = strings.TrimLeft(rest, " ")
	}
	return text
}

// troubles can hold up pods, but prove no reason. A kill within one cgroup's limit, which has "out of memory" in lower case, is the pod's own affair.
var troubles = []string{
	"Out of memory: Kill", "soft lockup", "hard LOCKUP", "detected stall", "kernel BUG at", "BUG: unable to handle", "BUG: kernel NULL pointer", "Kernel panic",
	"unregister_netdevice: waiting for", "table full, dropping packet", "neighbor table overflow", "file-max limit", "page allocation failure", "Unable to allocate memory on node",
	"detected conn error", "cifs_mount failed", "timeout, aborting", "timeout, reset controller",
}

func parseSaved(text string) facts.KernelSignal {
	if !mayBeAboutStorage(text) {
		return facts.KernelSignal{}
	}
	if m := filesystemMessage.FindStringSubmatch(text); m != nil {
		return facts.KernelSignal{Kind: savedKindOfFilesystem(m[3]), Subject: m[2]}
	}
	if signal := OfRBD(text); signal.Kind != 0 {
		return signal
	}
	if m := attached.FindStringSubmatch(text); m != nil {
		return facts.KernelSignal{Kind: facts.DeviceAttached, Subject: cmp.Or(m[1:]...)}
	}
	if address, what, ok := OfMonitor(text); ok {
		switch {
		case what == "session established":
			return facts.KernelSignal{Kind: facts.PeerBack}
		case what == "session lost", strings.Contains(text, "con state OPEN"):
			return facts.KernelSignal{Kind: facts.MonitorLost, Subject: address}
		}
		return facts.KernelSignal{Kind: facts.MonitorUnreachable, Subject: address}
	}
	for _, w := range savedPatterns() {
		if m := w.pattern.FindStringSubmatch(text); m != nil {
			return facts.KernelSignal{Kind: w.kind, Subject: cmp.Or(m[1:]...)}
		}
	}
	if strings.Contains(text, " error") && !optionalRequest.MatchString(text) {
		if m := blockIOError.FindStringSubmatch(text); m != nil {
			return facts.KernelSignal{Kind: facts.IOFailed, Subject: cmp.Or(m[1:]...)}
		}
	}
	return facts.KernelSignal{}
}

func savedKindOfFilesystem(message string) facts.KernelKind {
	switch kind := kindOfFilesystem(message); {
	case kind != 0:
		return kind
	case savedShutDown.MatchString(message):
		return facts.FilesystemShutDown
	case savedDamage.MatchString(message):
		return facts.FilesystemDamaged
	case savedIOError.MatchString(message):
		return facts.IOFailed
	default:
		return 0
	}
}
