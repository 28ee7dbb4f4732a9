package facts

import "time"

// KernelLog holds the kernel's recent messages about storage.
type KernelLog struct {
	// Lines are oldest first.
	Lines []KernelLine
	// Dropped counts the lines about storage that were never in Lines, because too many came at once.
	Dropped uint64
	// Overruns counts the times that the ring buffer was overrun or cleared between two reads. How many lines that cost is unknown.
	Overruns uint64
}

// KernelLine is one message from the kernel itself.
type KernelLine struct {
	// Time is approximate for a line from before the agent started, as the log's clock drifts.
	Time time.Time
	// Text is fit to quote.
	Text string
}

// KernelSignal is the meaning of one kernel message.
type KernelSignal struct {
	Kind KernelKind
	// Subject is the device, server, daemon or image that it is about. It may be empty.
	Subject string
}

// KernelKind is what the kernel says. It is 0 for a message of no interest.
type KernelKind int

// The kinds.
const (
	// DeviceMounted and DeviceAttached show that earlier messages about the device's name no longer apply.
	DeviceMounted KernelKind = iota + 1
	DeviceAttached
	// PeerBack is a file server or a Ceph daemon that answers again, or a daemon that Ceph no longer waits for.
	PeerBack
	ForcedReadOnly
	FilesystemShutDown
	FilesystemDamaged
	IOFailed
	// ServerSilent is a file server that does not answer, and HandleStale one that has lost a file.
	ServerSilent
	HandleStale
	// TaskHung is a task that has waited for storage for minutes. The Subject is a device, or a driver in its call trace.
	TaskHung
	// TaskBlocked is a hung task whose call trace has yet to come. TaskElsewhere is a frame that shows a wait for something other than storage.
	TaskBlocked
	TaskElsewhere
	CephBlocklisted
	// MonitorLost is the end of a session or of an open connection, which is routine. MonitorUnreachable is a connect that failed.
	MonitorLost
	MonitorUnreachable
	OSDUnreachable
	// ImageLocked is a lock that another client will not give up.
	ImageLocked
	// The reasons why the kernel does not map an image.
	CephLacksFeature
	CephRejectsKey
	ImageMissing
	CephMapUnreadable
	// CephFSEvicted is a metadata server that has dropped this node's session.
	CephFSEvicted
	// SessionLost is an iSCSI session that the kernel has given up on, and PathDropped is one path of a multipath map.
	SessionLost
	PathDropped
	// NoPathLeft is multipathd's report of a map with no path that works.
	NoPathLeft
	// LoginRefused is an SMB server that refuses the credentials.
	LoginRefused
	// OtherTrouble is a line that a healthy kernel does not log, and that no reason explains. The Subject is its fixed words.
	OtherTrouble
)
