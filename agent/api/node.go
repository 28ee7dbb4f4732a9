package api

import (
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// The agent serves GET requests at these paths, on loopback only.
const (
	DefaultPort = 20261
	// NodePath gives a Node.
	NodePath = "/v1/node"
	// HoldPath gives a Hold, for the parameters of a VolumeQuery. It can take some seconds.
	HoldPath = "/v1/hold"
)

// Node is what an agent knows of its node at one moment.
type Node struct {
	Node string    `json:"node"`
	Time time.Time `json:"time"`
	// Findings has the root causes first. Unlike Events, they wait for no delay.
	Findings []Finding `json:"findings"`
	Probes   []Probe   `json:"probes"`
	Volumes  []Volume  `json:"volumes"`
	// Pods are those that are starting or stopping.
	Pods []PodStage `json:"pods"`
	// Unchecked says what could not be looked for. Unless it is empty, no findings does not mean a healthy node.
	Unchecked []Unchecked `json:"unchecked"`
}

// PodStage is where one pod is.
type PodStage struct {
	// Pod is NAMESPACE/NAME.
	Pod   string         `json:"pod"`
	UID   string         `json:"uid"`
	Stage diagnose.Stage `json:"stage"`
	Since time.Time      `json:"since"`
	// Possible are all the stages that the facts do not rule out.
	Possible []diagnose.Stage `json:"possible"`
	// Progress says why a long wait is no fault, if the node shows that.
	Progress string `json:"progress,omitempty"`
}

// Unchecked is the reasons that one gap in the facts leaves open.
type Unchecked struct {
	Reasons []diagnose.Reason `json:"reasons"`
	Because string            `json:"because"`
	// Off says that the gap is by choice: the config file switches the reasons off, or their probe.
	Off bool `json:"off,omitempty"`
}

// Probe is the health of one source of facts.
type Probe struct {
	Name    string `json:"name"`
	Working bool   `json:"working"`
	// Failure names the cause and the fix.
	Failure string `json:"failure,omitempty"`
	// Off says that the probe has been switched off.
	Off bool `json:"off,omitempty"`
}

// Volume is one that is set up for a pod, or staged for none. Secrets, ConfigMaps and the like are left out.
type Volume struct {
	// Name is the PersistentVolume's, or the name in the spec of an inline volume.
	Name string `json:"name"`
	// Pod is NAMESPACE/NAME. It is empty if only PodUID is known, and both are for a volume that is only staged.
	Pod    string `json:"pod,omitempty"`
	PodUID string `json:"podUID,omitempty"`
	// Device is such as "/dev/rbd0", or the source of a network filesystem.
	Device string `json:"device,omitempty"`
	// State is "staged", "mounted" or "block".
	State    string `json:"state"`
	ReadOnly bool   `json:"readOnly,omitempty"`
	// Problem is the reason of the finding about it, if there is one.
	Problem string `json:"problem,omitempty"`
}

// Check is the answer of nodesleuth check.
type Check struct {
	Node
	// Blind says that something which should have been seen was not, so that no findings proves nothing.
	// It is not set merely because no credentials were given.
	Blind bool `json:"blind"`
}
