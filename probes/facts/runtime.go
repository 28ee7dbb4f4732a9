package facts

import (
	"slices"
	"time"
)

// Runtime is what the node shows of its container runtime, and of its pods' sandboxes and cgroups.
type Runtime struct {
	// Sandboxes has the pods that were stopped within StopWindow, by DirUID. It is empty unless there are several, or the agent's is one.
	Sandboxes map[string]Sandboxes
	// Cgroups has the pods that have a process, by DirUID. It is empty unless one has a stray cgroup, or a mismatch of cgroup drivers is reported.
	Cgroups  map[string]PodCgroup
	CgroupV2 bool
	// AgentPod is the DirUID of the agent's own pod. It is empty for a process of the host.
	AgentPod string
	// Readiness and Socket are zero unless the kubelet logs trouble with the runtime.
	Readiness Readiness
	Socket    RuntimeSocket
	// KubeletStopped says that no kubelet runs, so a quiet log proves nothing.
	KubeletStopped bool
	Stall          RuntimeStall
}

// RuntimeStall is a runtime that does not read the kubelet's calls. It is zero until two samples in a row show that.
type RuntimeStall struct {
	Since time.Time
	// Socket is fit to quote. Process is zero if it is not known.
	Socket  string
	Process Process
	Freeze  Freeze
}

// StopWindow is how long a container's stop is remembered. It spans two of the kubelet's longest backoffs.
const StopWindow = 15 * time.Minute

// StoppedLately reports whether one of the pod's containers has stopped within StopWindow.
func (p *Pod) StoppedLately(now time.Time) bool {
	return slices.ContainsFunc(p.Stops, func(stop Stop) bool { return now.Sub(stop.Finished) <= StopWindow })
}

// Sandboxes is the history of one pod's sandboxes in this boot, as far as the node shows it.
type Sandboxes struct {
	// Started has the start of each sandbox that this agent has seen, oldest first.
	// It is empty for a runtime that gives a sandbox no process.
	Started []time.Time
	// Alive says that the last of them still runs.
	Alive bool
	// Runs has the known starts of each container in this boot, oldest first.
	Runs map[string][]time.Time
	// LostControllers are the cgroup v2 controllers that the kubelet requires, and that the pod's cgroup lacked when last seen.
	LostControllers []string
}

// PodCgroup is where a pod's processes are.
type PodCgroup struct {
	// Started is the start of the pod's oldest process. That is the sandbox, if the sandbox has a process.
	Started time.Time
	// Stray is the path of a container's cgroup that lies outside the pod's. A runtime with the cgroupfs driver makes one
	// when the kubelet gives it the name of a systemd slice. It is empty if all is in place.
	Stray string
	// LostControllers are as in Sandboxes.
	LostControllers []string
}

// Readiness is the Node's Ready condition. It is zero until that has been read.
type Readiness struct {
	// NotReady is for both False and Unknown.
	NotReady bool
	// These are the faults that the kubelet gives as its reasons.
	RuntimeDown, PLEGStalled, NetworkNotReady bool
	// Message is fit to be quoted.
	Message string
}

// RuntimeSocket is the socket that the kubelet failed to connect to.
type RuntimeSocket struct {
	Path string
	// Closed says that nothing is seen to listen there.
	Closed bool
}
