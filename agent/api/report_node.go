package api

import (
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// NodeReport answers kubectl sleuth node NAME.
type NodeReport struct {
	PodsReport
	Node  string          `json:"node"`
	State facts.NodeState `json:"state"`
	// Conditions has a sentence for each of Kubernetes' own that tells of trouble.
	Conditions []string `json:"conditions"`
	// Probes and Volumes are empty unless the agent has answered.
	Probes  []Probe  `json:"probes"`
	Volumes []Volume `json:"volumes"`
	Drain   Drain    `json:"drain"`
}

// Drain is what kubectl drain meets on a node, or would.
type Drain struct {
	Cordoned bool `json:"cordoned"`
	// Pods counts those to evict, which leaves out static pods and those of DaemonSets.
	Pods int `json:"pods"`
	// Blockers has one for each finding that is in the way. AllSeen says that none can be missing for want of access to the API.
	Blockers []Blocker `json:"blockers"`
	AllSeen  bool      `json:"allSeen"`
	// Unmanaged names the pods that have no controller, and LocalData those with an emptyDir. kubectl drain needs a flag for each.
	Unmanaged []string `json:"unmanaged"`
	LocalData []string `json:"localData"`
	// Attached names the volumes that no pod there uses, and that are still attached without being known to be stuck.
	Attached []string `json:"attached"`
}

// Blocker is what one finding keeps on the node.
type Blocker struct {
	Kind   BlockerKind     `json:"kind"`
	Reason diagnose.Reason `json:"reason"`
	// Pods and Budgets have NAMESPACE/NAME for each.
	Pods    []string `json:"pods"`
	Budgets []string `json:"budgets"`
	Volumes []string `json:"volumes"`
}

// BlockerKind is what is in a drain's way.
type BlockerKind string

// The kinds: a budget that refuses an eviction, a pod that will not stop, and a volume that will not leave.
const (
	BudgetBlocker BlockerKind = "budget"
	PodBlocker    BlockerKind = "pod"
	VolumeBlocker BlockerKind = "volume"
)
