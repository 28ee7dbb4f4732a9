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
		if entry, _ := Lookup(finding.Reason); entry.needsPods() && !slices.Contains(seenOnTheNode, finding.Reason) {
			d.Findings[i].Tentative = true
		}
	}
	return d
}

func (e Entry) needsPods() bool {
	onlyPods := &facts.Snapshot{Pods: facts.Pods{Health: facts.Healthy()}}
	return slices.ContainsFunc(e.needs, func(n need) bool { return n(onlyPods).Working })
}
