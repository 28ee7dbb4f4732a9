// Package facts holds what the probes observe, as plain data.
//
// It imports only the standard library, so that the rules, which read it, build
// on every platform. A value that a probe has handed out is never changed again.
package facts

import "time"

// Snapshot is all that is known about one node at one moment.
type Snapshot struct {
	// Health has an entry for each probe that is not idle.
	Health map[ProbeName]Health
	// NoAPI is set if the snapshot was taken without the API. Pods then has only those that the node itself shows.
	NoAPI    NoAPI
	Reported Reported

	Node    Node
	Kubelet Kubelet
	Pods    Pods
	Log     Log
	Mounts  Mounts
	RBD     RBD
	APIPath APIPath
	Kernel  KernelLog
	Holders Holders
	Storage Storage
	Setup   VolumeSetup
	// VolumeHealth is about the volumes in Mounts.
	VolumeHealth VolumeHealth
	APIServers   APIServers
	Reviews      Reviews
	Access       Access
	Runtime      Runtime
	Resources    Resources
	// Matches is by the name of a user's log rule. It is as reliable as Log.
	Matches map[string]Matches
	// Cluster is nil on a node. If it is set, the other facts are those that the API shows.
	Cluster *Cluster
	// Sandboxes has, by DirUID, the pods that have been starting or stopping for a few seconds.
	Sandboxes map[string]SandboxState
	Pulls     Pulls
	// HookCalls are the host's connections to the servers of preStop hooks, while those may be running.
	HookCalls []Connection
	CNI       CNI
	Blocked   Blocked
	// Events are set only by kubectl sleuth, which cannot see the node.
	Events []PodEvent
	// Saved is nil on a live node. If it is set, there are no other facts.
	Saved *SavedLog
}

// WarmingUp reports whether some probe has yet to answer or fail.
func (s *Snapshot) WarmingUp() bool {
	for _, health := range s.Health {
		if health.WarmingUp() {
			return true
		}
	}
	return false
}

// StalePods says why pods may have come, changed or gone unseen. It is empty if the list is current.
func (s *Snapshot) StalePods() string {
	if s.Health[PodWatchProbe].Failure != "" {
		return BrokenPodWatch
	}
	return s.Health[PodsProbe].Stale
}

// BrokenPodWatch is why the list of pods goes stale.
const BrokenPodWatch = "the watch on this node's pods is broken, so they may have changed"

// Reported is what this agent, or an earlier one, has reported about the node.
type Reported struct {
	// Since has the start of each finding that is still reported, by reason.
	Since map[string]time.Time
	// Cleared has the time at which each condition went False, for those that are False now.
	Cleared map[string]time.Time
	// Raised has the conditions that are True now.
	Raised []string
}

// NoAPI says why a check did without the API.
type NoAPI struct {
	Cause string
	// NoCredentials says that the API was not tried, which is the user's choice and no fault.
	NoCredentials bool
}

// Scene is a snapshot with its time, as the golden tests keep it.
type Scene struct {
	Time     time.Time
	Snapshot *Snapshot
}

// Node identifies the machine.
type Node struct {
	Name string
	// ServerMinor is 17 for an apiserver of Kubernetes 1.17, and 0 while unknown.
	ServerMinor int
	Booted      time.Time
}
