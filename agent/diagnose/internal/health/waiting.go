package health

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// mountWait is a pod that cannot start because of a share.
type mountWait struct {
	pod    *rule.WaitingPod
	volume string
	share  facts.VolumeSource
	since  time.Time
	// process is the mount that hangs, if there is one. evidence is the error of the last that gave up.
	process  facts.Process
	evidence string
	// because completes "its volume cannot be mounted: ...".
	because string
	// mayBeOver says that only errors show it, and that they may have another cause, or the server may be back since.
	mayBeOver bool
}

func (w mountWait) describe() string {
	volume := w.volume
	if w.share.Share != "" {
		volume += fmt.Sprintf(" (%s from %s)", w.share.Protocol, w.share.Share)
	}
	return fmt.Sprintf("its volume %s cannot be mounted: %s.", volume, w.because)
}

// addWaits adds the pods to a finding. The first of them gives the text of a finding that has none.
func addWaits(f *rule.Finding, waits []mountWait) {
	var added []rule.AffectedPod
	for _, w := range waits {
		if _, listed := f.Pod(w.pod.UID); listed {
			continue
		}
		pod := rule.AffectedPod{PodRef: w.pod.PodRef, Volumes: []string{w.volume}, Summary: "this pod waits because " + w.describe(), Evidence: w.evidence}
		pod.Brief.Cause = fmt.Sprintf("volume %s cannot be mounted: %s.", w.volume, w.because)
		if f.Pods, f.Processes = append(f.Pods, pod), append(f.Processes, w.process); f.Summary == "" {
			f.Summary, f.Brief, f.Evidence = fmt.Sprintf("pod %s waits because %s", w.pod, w.describe()), pod.Brief, w.evidence
		} else {
			added = append(added, pod)
		}
	}
	if len(added) > 0 {
		f.Elaborate(fmt.Sprintf("That also keeps %s from starting.", rule.NamePods(added)))
	}
}

// withNewUsers adds to each finding the pods that wait for one of its volumes. Their mounts would be bound from the one that has failed.
func withNewUsers(v *rule.View, findings []rule.Finding, because string) []rule.Finding {
	for i := range findings {
		f := &findings[i]
		var waits []mountWait
		for _, pod := range v.Waiting {
			for _, volume := range pod.Bound(v) {
				if !f.PodsOnly() && slices.Contains(f.Volumes, volume.Name) && isStaged(v, volume.Name) {
					waits = append(waits, mountWait{pod: pod, volume: volume.Name, share: volume.Source, because: because})
				}
			}
		}
		addWaits(f, waits)
	}
	return findings
}

func isStaged(v *rule.View, volume string) bool {
	return slices.ContainsFunc(v.Mounts.Volumes, func(m facts.VolumeMount) bool { return m.Kind == facts.Staged && m.Name == volume })
}
