package facts

import (
	"net/netip"
	"time"
)

// CNI is what the node shows of its network plugin. It is zero unless a pod is slow to start or to stop.
type CNI struct {
	// Added and Deleted are the latest of a plugin's successful ADDs and DELs, each as the span within which it happened.
	// They come from the runtime's cache of results, and mean nothing unless HasCache is set.
	Added, Deleted []Span
	HasCache       bool
	// Calls are the plugins that run now. Unseen says that the agent is not allowed to find them.
	Calls  []CNICall
	Unseen bool
	// Reserved has the addresses that host-local has given out, by its directory on the host. It is read only once they have run out.
	Reserved map[string][]netip.Addr
}

// CNICall is a process that the runtime has started to set up or tear down a pod's network.
type CNICall struct {
	// Pod has no UID with an old runtime.
	Pod PodRef
	// Command is ADD, DEL or CHECK.
	Command string
	Process Process
	// Child is the innermost long-lived process that the plugin has started, such as its IPAM plugin. It is zero if there is none.
	Child   Process
	Started time.Time
}

// SandboxSpec is the part of a pod that can make its sandbox or its network fail on a healthy node. Its texts are fit to quote.
type SandboxSpec struct {
	// Network names what the pod asks of the CNI plugins, as in "the annotation k8s.v1.cni.cncf.io/networks". It is empty for most pods.
	Network string
	// Annotated says that the pod has an annotation of unknown meaning, which some plugin may read.
	Annotated bool
	// Sysctls lists the names of those that the pod sets.
	Sysctls string
	// UserNamespace says that the pod sets hostUsers to false.
	UserNamespace bool
}

// IsOfSandbox reports whether the signal is a failed attempt to create or to stop a pod's sandbox.
func (s Signal) IsOfSandbox() bool {
	return s.Kind == PodSyncFailed && (s.Step == CreatePodSandbox || s.Step == KillPodSandbox)
}

// SandboxRetry is longer than the kubelet takes to try a sandbox again, and to fail.
const SandboxRetry = 45 * time.Second

// SetCNIArg fills in the part of the reference that one of a runtime's arguments to a plugin gives, if any.
func (r *PodRef) SetCNIArg(key, value string) {
	switch key {
	case "K8S_POD_NAMESPACE":
		r.Namespace = value
	case "K8S_POD_NAME":
		r.Name = value
	case "K8S_POD_UID":
		r.UID = value
	}
}
