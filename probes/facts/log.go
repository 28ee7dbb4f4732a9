package facts

import "time"

// Log holds the recent errors of the kubelet and the container runtime. All but Series is about the kubelet's alone.
type Log struct {
	// Series is ordered from the least to the most recently repeated.
	Series []Series
	// Evicted counts the series that were forgotten early, for want of room.
	Evicted uint64
	// Truncated counts the messages that reached the limit of 64 KiB, past which they are cut.
	Truncated uint64
	Reading   LogReading
}

// LogReading is the progress of the reader of the kubelet's log. Its counts, and those of Log, restart from 0 if the log's source changes.
type LogReading struct {
	// Lines counts those that were read, ordinary ones too.
	Lines uint64
	// Suppressed counts the lines that journald says its rate limit dropped. It says so with the next line that it keeps.
	Suppressed uint64
	// Lag is how long ago the log was at the place that the reader has reached. It is 0 while the reader keeps up.
	Lag time.Duration
}

// Series is a run of signals that differ only in their time and wording.
// The embedded Signal is the latest.
type Series struct {
	Signal
	First time.Time
	Count int
}

// Signal is one error of the kubelet's or of the container runtime's, typed.
type Signal struct {
	Kind SignalKind
	Time time.Time
	// Pod is zero when the line names none.
	Pod PodRef
	// Volume is the name in the pod's spec. In a failed operation on a claim's
	// volume, it is the name of the PersistentVolume.
	Volume string
	// Driver is the CSI driver or the in-tree plugin of a failed operation.
	Driver string
	// Step is the part of an operation that failed, such as "MountVolume.SetUp".
	Step string
	// Unmounted lists the volumes that a timed-out wait still lacked.
	Unmounted []string
	// Object is what a reflector watches, what the apiserver refused, or in a SourceMissing what is missing or lacks Key.
	Object Object
	Key    string
	Cause  Cause
	// Claim is for ClaimNotReady.
	Claim ClaimFault
	// User is whom the apiserver took the kubelet for, in a refusal.
	User string
	// Socket is the runtime's, in a RuntimeRefused.
	Socket string
	// Stalled is how long ago the last relist was, in a PLEGStalled. It is 0 if there has been none.
	Stalled time.Duration
	// Exit is set if the kubelet ended with this message. The Kind is then KubeletExited, unless the error has a kind of its own.
	Exit ExitKind
	// Pattern and Variant are the Name and the Variant of the first ErrorPattern that the message fits, if any.
	Pattern, Variant string
	// Runtime names the program that logged the error, such as "containerd" or "crio". It is empty for the kubelet.
	Runtime string
	// Error is the program's own text: on one line, bounded, and free of
	// control characters and recognisable credentials.
	Error string
}

// SignalKind is the part of the kubelet that logged an error.
type SignalKind int

// The kinds of signal.
const (
	// ReflectorFailed is a list or watch that failed.
	ReflectorFailed SignalKind = iota + 1
	// VolumeLookupFailed comes from the desired state of world populator.
	VolumeLookupFailed
	// AttachPending is the routine wait for the attach controller.
	AttachPending
	// MountFailed is an operation that sets a volume up.
	MountFailed
	// UnmountFailed is an operation that tears a volume down.
	UnmountFailed
	// VolumeWaitTimedOut is a pod that waited VolumeWait for its volumes.
	VolumeWaitTimedOut
	// HeartbeatFailed is a lease or node status update that failed.
	HeartbeatFailed
	// OrphanedPod is a directory of a pod that is gone, which the kubelet cannot remove.
	OrphanedPod
	// OwnershipSlow is the kubelet's warning about a volume that it gives to the pod's fsGroup.
	OwnershipSlow
	// CertificateFailed is a client certificate that has expired, or that cannot be renewed.
	CertificateFailed
	// RuntimeRefused is a failed connect to the container runtime's socket.
	RuntimeRefused
	// RuntimeDown is a runtime that fails the kubelet's status check, or has not answered it for 30 s.
	RuntimeDown
	// RelistFailed is a runtime that took the call for its list of containers, and did not give one.
	RelistFailed
	// PLEGStalled is a kubelet that syncs no pod for want of a relist. Every start logs a few.
	PLEGStalled
	// NetworkNotReady is the runtime's report that it has no pod network. It may name a pod that waits for that.
	NetworkNotReady
	// SandboxLost is a pod whose sandbox is dead or unfit. It is logged from -v=2, at each sync until there is a new one.
	SandboxLost
	// CgroupDriverRefused is a kubelet that exits, or with a Pod a sandbox that fails, because the cgroup drivers differ.
	CgroupDriverRefused

	// The next three are read only from a saved log. The agent sees such things for itself.

	// RequestFailed is any other request to the apiserver.
	RequestFailed
	// AttachError and DetachError are the attach controller's errors, and the kubelet's about a VolumeAttachment.
	AttachError
	DetachError

	// PodSyncFailed is any other error that ends an attempt to start or stop a pod. Its Error has only the runtime's own words.
	PodSyncFailed
	// OtherError is a message of none of these kinds that fits an ErrorPattern. Live, it is also any error of the runtime's about a pod.
	OtherError
	// KubeletExited is an error or a panic with which the kubelet ends.
	KubeletExited
	// ExpandFailed is an operation that resizes a volume under a running pod.
	ExpandFailed
	// Unexplained is any other error in a saved log that is not known to be harmless. Its Step has its fixed words.
	Unexplained
	// ContainerCrashed is the backoff of a container that keeps exiting, in a saved log.
	ContainerCrashed
)

// The values of Step in a PodSyncFailed, and in a runtime's error about such a call. It is empty for an error of the kubelet's own.
const (
	CreatePodSandbox = "CreatePodSandbox"
	StartContainer   = "StartContainer"
	KillContainer    = "KillContainer"
	KillPodSandbox   = "KillPodSandbox"
)

// VolumeWait is how long the kubelet waits for a pod's volumes before it logs a timeout.
const VolumeWait = 2*time.Minute + 3*time.Second

// MaxQuiet is the longest that the kubelet goes without repeating a signal of
// this kind while the failure lasts. A longer silence ends a Series.
func (k SignalKind) MaxQuiet() time.Duration {
	switch k {
	case VolumeLookupFailed, HeartbeatFailed, OrphanedPod, CertificateFailed:
		return 45 * time.Second // Retried every 10 to 15 s, behind a rate limiter.
	case RuntimeRefused:
		return 15 * time.Second // Logged every second, or at each start of a kubelet that exits for it.
	case RuntimeDown, PLEGStalled, NetworkNotReady, CgroupDriverRefused:
		return 30 * time.Second // Logged every 5 s, or at each retry of a sandbox or of the kubelet itself.
	case KubeletExited:
		return 2 * time.Minute // A kubelet can run for a while before it fails again.
	case SandboxLost:
		return 7 * time.Minute // A container's backoff of 5 minutes, then a sync.
	case ReflectorFailed:
		return 75 * time.Second // The backoff ends at 30 to 60 s.
	case VolumeWaitTimedOut:
		return VolumeWait + 30*time.Second
	default:
		return 270 * time.Second // A backoff of 2m2s, then a CSI call of up to 2m.
	}
}
