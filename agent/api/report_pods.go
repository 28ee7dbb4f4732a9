package api

import (
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// PodsReport answers kubectl sleuth pods. It has a finding and a Cause for each cause, in the same order.
// A finding lists every pod with that cause, and has the words of the first, which has had it the longest.
type PodsReport struct {
	Report
	// Namespace is empty for all.
	Namespace string `json:"namespace,omitempty"`
	Selector  string `json:"selector,omitempty"`
	// Partial says that the user may not read some of what was asked about, so that no findings proves nothing.
	Partial bool `json:"partial"`
	// Pods counts them all, and Failed those that have ended in failure. Only a Job's are explained.
	Pods   int        `json:"pods"`
	Failed int        `json:"failed"`
	Causes []Cause    `json:"causes"`
	Stuck  []StuckPod `json:"stuck"`
	// Waiting names the pods that are starting, stopping or not Ready, and are not stuck so far.
	Waiting []string `json:"waiting"`
	// Unverified quotes Events in the agent's name that cannot be shown to be its own, where nothing else was found.
	Unverified []string `json:"unverified"`
}

// StuckPod is a pod and its root cause.
type StuckPod struct {
	// Pod is NAMESPACE/NAME.
	Pod    string          `json:"pod"`
	State  string          `json:"state"`
	Node   string          `json:"node"`
	Reason diagnose.Reason `json:"reason"`
	Stage  diagnose.Stage  `json:"stage"`
	Since  time.Time       `json:"since"`
}

// WorkloadReport answers kubectl sleuth TYPE/NAME for a workload.
type WorkloadReport struct {
	PodsReport
	Workload Workload `json:"workload"`
}

// Workload is a Deployment, ReplicaSet, StatefulSet, DaemonSet or Job.
type Workload struct {
	Kind string `json:"kind"`
	// Name is NAMESPACE/NAME.
	Name  string                 `json:"name"`
	State diagnose.WorkloadState `json:"state"`
	// Wanted is how many pods it should have now. Missing counts those that have not been created.
	Wanted  int `json:"wanted"`
	Ready   int `json:"ready"`
	Missing int `json:"missing"`
}
