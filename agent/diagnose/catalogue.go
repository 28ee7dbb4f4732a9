package diagnose

import (
	"slices"
	"time"
)

// The condition types.
const (
	APIServerProblem    Condition = "APIServerProblem"
	KubeletAuthProblem  Condition = "KubeletAuthProblem"
	RBDProblem          Condition = "RBDProblem"
	VolumeAttachProblem Condition = "VolumeAttachProblem"
	VolumeHealthProblem Condition = "VolumeHealthProblem"
	VolumeMountProblem  Condition = "VolumeMountProblem"
)

// Tools reboot nodes on conditions. These delays outlast a rollout of OSDs or
// of a CSI driver, and a node's start.
const (
	conditionDelay = 2 * time.Minute
	bootDelay      = 5 * time.Minute
)

// eventDelay leaves a retry or two the time to succeed, and the Event the time to come within 30 s.
const eventDelay = 20 * time.Second

// catalogue is ordered from root causes to symptoms.
var catalogue = assemble(apiEntries, accessEntries, authorizerEntries, runtimeEntries, rbdEntries, healthEntries, attachEntries, mountEntries, unmountEntries, fallbackEntries)

func assemble(groups ...[]Entry) []Entry {
	entries := slices.Concat(groups...)
	var earlier []Reason
	for i, entry := range entries {
		if entry.Fallback {
			entries[i].HiddenBy = slices.Clone(earlier)
		}
		entries[i].SafeSteps = slices.Concat(entry.SafeSteps, entry.FurtherSteps)
		earlier = append(earlier, entry.Reason)
	}
	return entries
}
