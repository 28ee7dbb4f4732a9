package controller

import "github.com/nodesleuth/nodesleuth/probes/facts"

// WorkloadState is how a workload stands, apart from its pods.
type WorkloadState string

// The states of a workload.
const (
	// WorkloadActive has all the pods that it should.
	WorkloadActive WorkloadState = "active"
	// WorkloadLacksPods may only be waiting: a StatefulSet for its last pod to be Ready, or a Job for its backoff.
	WorkloadLacksPods  WorkloadState = "lacks pods"
	WorkloadUnobserved WorkloadState = "not observed"
	WorkloadPaused     WorkloadState = "paused"
	WorkloadComplete   WorkloadState = "complete"
	WorkloadFailed     WorkloadState = "failed"
)

// JudgeWorkload gives the state.
func JudgeWorkload(w facts.Workload) WorkloadState {
	switch {
	case w.Complete:
		return WorkloadComplete
	case w.Failure.Reason != "":
		return WorkloadFailed
	case w.Paused:
		return WorkloadPaused
	case w.Unobserved && w.Refusal.Error == "":
		return WorkloadUnobserved
	case w.Missing > 0:
		return WorkloadLacksPods
	default:
		return WorkloadActive
	}
}
