package facts

import "time"

// ProbeName is what a probe is called in the config, the metrics, the JSON and the log.
type ProbeName string

// The probes' names.
const (
	AccessReviewsProbe      ProbeName = "accessReviews"
	APIServerAddressesProbe ProbeName = "apiserverAddresses"
	APIServerPathProbe      ProbeName = "apiserverPath"
	CNIProbe                ProbeName = "cni"
	BlockedProcessesProbe   ProbeName = "blockedProcesses"
	DevicesProbe            ProbeName = "devices"
	EBPFProbe               ProbeName = "ebpf"
	HoldersProbe            ProbeName = "holders"
	ImagePullsProbe         ProbeName = "imagePulls"
	KernelLogProbe          ProbeName = "kernelLog"
	KubeletProbe            ProbeName = "kubelet"
	KubeletActivityProbe    ProbeName = "kubeletActivity"
	KubeletCertificateProbe ProbeName = "kubeletCertificate"
	KubeletLogProbe         ProbeName = "kubeletLog"
	MountCallsProbe         ProbeName = "mountCalls"
	MountsProbe             ProbeName = "mounts"
	NodeLeaseProbe          ProbeName = "nodeLease"
	PodProgressProbe        ProbeName = "podProgress"
	PodsProbe               ProbeName = "pods"
	// PodWatchProbe fails while the list of pods is known to lack what has happened on the node.
	PodWatchProbe       ProbeName = "podWatch"
	RBDProbe            ProbeName = "rbd"
	ReadinessProbe      ProbeName = "readiness"
	ResourcesProbe      ProbeName = "resources"
	RuntimeProbe        ProbeName = "runtime"
	RuntimeCallsProbe   ProbeName = "runtimeCalls"
	StorageLookupsProbe ProbeName = "storageLookups"
	VolumeHealthProbe   ProbeName = "volumeHealth"
	VolumeSetupProbe    ProbeName = "volumeSetup"
	// PtraceProbe is only a switch. It covers everything that needs the capability SYS_PTRACE, including MountCallsProbe.
	PtraceProbe ProbeName = "ptrace"
)

// OptionalProbes are those that the config can switch off.
var OptionalProbes = []ProbeName{
	AccessReviewsProbe, EBPFProbe, KernelLogProbe, KubeletLogProbe, MountCallsProbe, PtraceProbe, RBDProbe, StorageLookupsProbe,
}

// Health says whether a probe's facts can be relied on.
// The zero value is a probe that has no answer yet.
type Health struct {
	Working bool
	// Failure names the cause and the fix. It is empty unless the probe is failing.
	Failure      string
	FailingSince time.Time
	// Off marks a Failure that is no fault: the probe has been switched off.
	Off bool
	// Idle marks a probe with no health to report. The snapshot leaves it out, so the agent does not wait for it.
	Idle bool
	// Stale says why the facts of a probe that works may be out of date.
	Stale string
	// Lag is how far a probe that works is behind its source.
	Lag time.Duration
}

// Healthy is the Health of a probe that works.
func Healthy() Health { return Health{Working: true} }

// SwitchedOff is the Health of a probe that is not meant to run.
func SwitchedOff(why string) Health { return Health{Failure: why, Off: true} }

// After returns the Health that follows h, given how the latest attempt ended.
func (h Health) After(err error, now time.Time) Health {
	if err == nil {
		return Healthy()
	}
	if h.Failure == "" {
		h.FailingSince = now
	}
	return Health{Failure: err.Error(), FailingSince: h.FailingSince}
}

// WarmingUp reports whether the probe has neither answered nor failed.
func (h Health) WarmingUp() bool { return !h.Working && h.Failure == "" }

// Idle is the Health of a probe that cannot fail, or that rests until there is trouble.
func Idle() Health { return Health{Idle: true} }

// OrIdle makes a probe idle until it has answered or failed.
func (h Health) OrIdle() Health {
	h.Idle = h.WarmingUp()
	return h
}
