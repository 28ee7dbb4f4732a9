package api

import (
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// PodReport answers kubectl sleuth pod.
type PodReport struct {
	Report
	// Pod is NAMESPACE/NAME.
	Pod string `json:"pod"`
	// State is a word such as "ContainerCreating".
	State     string          `json:"state"`
	Node      string          `json:"node"`
	NodeState facts.NodeState `json:"nodeState,omitempty"`
	// Progress says why a pod that has no finding is not yet running or Ready, if that is known.
	Progress string `json:"progress,omitempty"`
	// Stages are those of a pod that starts, or else of one that stops, in order.
	Stages  []StageProgress `json:"stages"`
	Volumes []PodVolume     `json:"volumes"`
	// Events are Kubernetes' own latest warnings about the pod.
	Events []string `json:"events"`
	// Unverified quotes the Events in the agent's name that cannot be shown to be its own.
	Unverified []string `json:"unverified"`
	// AlsoOnNode are the node's findings that are not known to bear on this pod.
	AlsoOnNode []Finding `json:"alsoOnNode"`
}

// CannotTell reports that nothing was found, though an Event that cannot be verified tells of a problem.
func (r PodReport) CannotTell() bool { return len(r.Findings) == 0 && len(r.Unverified) > 0 }

// StageProgress is how a pod stands at one stage.
type StageProgress struct {
	Name  diagnose.Stage `json:"name"`
	State StageState     `json:"state"`
	// Since is given for the stage that the pod is at, and Reason if that is broken.
	Since  time.Time       `json:"since,omitzero"`
	Reason diagnose.Reason `json:"reason,omitempty"`
}

// PodVolume is a volume's way to a pod. A volume without a claim has only a mount, and is listed only if something is known of that.
type PodVolume struct {
	// Name is the one in the pod's spec.
	Name   string        `json:"name"`
	Stages []VolumeStage `json:"stages"`
}

// VolumeStage is one part of that way.
type VolumeStage struct {
	Name   diagnose.VolumePart `json:"name"`
	State  StageState          `json:"state"`
	Detail string              `json:"detail"`
}

// StageState is how a stage stands.
type StageState string

// The states of a stage. Broken is the one that a finding is about.
const (
	Done       StageState = "ok"
	Broken     StageState = "broken"
	InProgress StageState = "in progress"
	NotYet     StageState = "not yet"
	NotNeeded  StageState = "not needed"
	Unseen     StageState = "not seen"
)
