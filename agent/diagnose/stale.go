package diagnose

import (
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// seenOnTheNode are the reasons whose harm the node itself shows. They take only names from the pods.
var seenOnTheNode = []Reason{FilesystemReadOnly, MountStale, MountHung, VolumeIOError, RBDClientBlocklisted, ContainerRuntimeUnavailable}

// WithStalePods returns the diagnosis as far as it holds if pods have come, started
// and gone unseen: a finding that rests on the list of pods becomes tentative.
func (d Diagnosis) WithStalePods() Diagnosis {
	d.Findings = slices.Clone(d.Findings)
	for i, finding := range d.Findings {
		if finding.Entry().RestsOnPods() {
			d.Findings[i].Tentative, d.Findings[i].Young = true, false
		}
	}
	return d
}

// RestsOnPods reports whether the reason can be told only from a current list of pods.
func (e Entry) RestsOnPods() bool { return e.needsPods() && !slices.Contains(seenOnTheNode, e.Reason) }

// needsIn adds the watch, if that has failed, to the needs of a reason that rests on it.
func (e Entry) needsIn(snapshot *facts.Snapshot) []need {
	if snapshot.PodWatch.Failure == "" || !e.RestsOnPods() {
		return e.needs
	}
	return append(slices.Clip(e.needs), func(s *facts.Snapshot) facts.Health { return s.PodWatch })
}

func (e Entry) needsPods() bool {
	onlyPods := &facts.Snapshot{Pods: facts.Pods{Health: facts.Healthy()}}
	return slices.ContainsFunc(e.needs, func(n need) bool { return n(onlyPods).Working })
}

// seenInTheAPI are the reasons that take the API's word: on attachments, the Node's readiness, how containers ended, or which pods there are not.
var seenInTheAPI = []Reason{
	VolumeNodeAffinityConflict, VolumeDetachStuck, VolumeAttachedElsewhere, VolumeNotAttached,
	CgroupDriverMismatch, PLEGUnhealthy, PodSandboxChurn, NetworkPluginNotReady, RBDDeviceLeaked,
}

// RestsOnAPI reports whether the reason cannot be told with only the pods that the node itself shows.
func (e Entry) RestsOnAPI() bool { return slices.Contains(seenInTheAPI, e.Reason) }

// WithoutAPI returns the diagnosis as far as it holds with only those pods.
func (d Diagnosis) WithoutAPI() Diagnosis {
	d.Findings = slices.DeleteFunc(slices.Clone(d.Findings), func(f Finding) bool { return slices.Contains(seenInTheAPI, f.Reason) })
	return d
}
