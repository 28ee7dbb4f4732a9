package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// A blockage is why one pod waits for a volume.
type blockage struct {
	// shared names what pods with the same cause have in common, such as a driver.
	shared string
	// workloads says that the pod's own spec is at fault. It then shares only what replicas names, such as a missing object.
	workloads bool
	replicas  string
	since     time.Time
	tentative bool
	// volume names the PersistentVolume that the pod waits for, if that is known.
	volume string
	// eventsOnly needs a value of shared of its own.
	eventsOnly bool
	// because completes "the pod waits because ...".
	because        string
	evidence, next string
}

// blockedPods makes a rule of a question about one pod. Pods that share a cause
// share a finding, and the one that has waited longest speaks for them.
func blockedPods(ask func(*view, *waitingPod) (blockage, bool)) func(*view) []Finding {
	return func(v *view) []Finding {
		var findings []Finding
		var speakers []facts.PodRef
		for _, pod := range v.waiting {
			b, ok := ask(v, pod)
			if !ok {
				continue
			}
			f := Finding{
				Subject: b.shared, Since: b.since, Tentative: b.tentative, EventsOnly: b.eventsOnly, Evidence: b.evidence, Next: b.next,
				Summary: fmt.Sprintf("pod %s waits because %s", pod, b.because),
				Pods:    []AffectedPod{{PodRef: pod.PodRef, Summary: "this pod waits because " + b.because, Evidence: b.evidence, Next: b.next}},
			}
			if b.volume != "" {
				f.Volumes = []string{b.volume}
			}
			if b.workloads {
				f.Subject, f.Owner = cmp.Or(b.replicas, pod.UID), OwnerWorkload
			}
			i := slices.IndexFunc(findings, func(other Finding) bool { return other.Subject == f.Subject })
			if i < 0 {
				findings, speakers = append(findings, f), append(speakers, pod.PodRef)
				continue
			}
			pods, volumes := slices.Concat(findings[i].Pods, f.Pods), slices.Concat(findings[i].Volumes, f.Volumes)
			if old := findings[i]; (old.Tentative && !f.Tentative) || (old.Tentative == f.Tentative && f.Since.Before(old.Since)) {
				findings[i], speakers[i] = f, pod.PodRef
			}
			findings[i].Pods, findings[i].Volumes = pods, volumes
		}
		for i, f := range findings {
			if others := slices.DeleteFunc(slices.Clone(f.Pods), func(p AffectedPod) bool { return p.PodRef == speakers[i] }); len(others) > 0 {
				findings[i].Summary += fmt.Sprintf(" The same holds up %s.", namePods(others))
			}
		}
		return findings
	}
}

// failures returns the live errors, of any of the causes, about volumes that the pod still lacks, oldest first.
func (p *waitingPod) failures(v *view, causes ...facts.Cause) []facts.Series {
	failures := slices.DeleteFunc(slices.Clone(p.series), func(s facts.Series) bool {
		return (s.Kind != facts.MountFailed && s.Kind != facts.VolumeLookupFailed) ||
			(len(causes) > 0 && !slices.Contains(causes, s.Cause)) || !v.isLive(s) || !p.isHeldUpBy(s) || p.isSuperseded(s, s.Volume) || p.claimBoundAfter(s, v)
	})
	slices.SortStableFunc(failures, func(a, b facts.Series) int { return a.First.Compare(b.First) })
	return failures
}

// isHeldUpBy reports whether the pod still waits for the volume of a failure. The kubelet resizes
// a volume after it has mounted it, so the mount does not show that such a failure is over.
func (p *waitingPod) isHeldUpBy(failure facts.Series) bool {
	return p.lacks(failure.Volume) || (p.needsVolumes && failure.Cause == facts.ResizeFailed)
}

// driverOf names the CSI driver of a failure. The kubelet's name for an inline volume leaves it out.
func (p *waitingPod) driverOf(failure facts.Series) string {
	return cmp.Or(p.volume(failure.Volume).Driver, failure.Driver)
}

// firstFailure returns the oldest of them, one that is not the workload's if there is any.
func (p *waitingPod) firstFailure(v *view, causes ...facts.Cause) (facts.Series, bool) {
	failures := p.failures(v, causes...)
	if len(failures) == 0 {
		return facts.Series{}, false
	}
	return failures[max(0, slices.IndexFunc(failures, func(s facts.Series) bool { return !p.isAtFault(s) }))], true
}

func (p *waitingPod) isAtFault(failure facts.Series) bool {
	return isSpecs(failure.Cause) || isInline(p.Pod, failure.Volume)
}

// isSpecs reports whether the cause lies in what the pod asks for.
func isSpecs(cause facts.Cause) bool {
	return cause == facts.BadSpec || cause == facts.ClaimNotReady || cause == facts.SourceMissing
}

// failingSince is when the harm behind a failure began. A call that hangs is logged only when it gives up.
func (p *waitingPod) failingSince(failure facts.Series, v *view) time.Time {
	if timeout, ok := p.lastOf(facts.VolumeWaitTimedOut); ok {
		return earliest(failure.First, p.waitBefore(timeout, v))
	}
	return failure.First
}

func (p *waitingPod) lastOf(kind facts.SignalKind) (facts.Series, bool) {
	for _, series := range slices.Backward(p.series) {
		if series.Kind == kind {
			return series, true
		}
	}
	return facts.Series{}, false
}

// waitBefore is when the pod began the wait for its volumes alone that ended in timeout.
func (p *waitingPod) waitBefore(timeout facts.Series, v *view) time.Time {
	return latest(timeout.First.Add(-facts.VolumeWait), p.unblocked(v))
}

// unblocked is the last time at which something other than its volumes is known to have held the pod up.
func (p *waitingPod) unblocked(v *view) time.Time {
	at := latest(p.since, v.lastOutage())
	for _, series := range p.series {
		if series.Cause == facts.NoRelationship || isSpecs(series.Cause) {
			at = latest(at, series.Time)
		}
	}
	return at
}

// bound returns the PersistentVolumes that are known to be the pod's, and that it still lacks.
func (p *waitingPod) bound(v *view) []facts.BoundVolume {
	return slices.DeleteFunc(slices.Clone(v.Storage.Volumes), func(volume facts.BoundVolume) bool {
		return volume.PodUID != p.UID || !p.lacks(volume.Name)
	})
}

// unreadClaims counts the pod's claims that have not been followed to the end.
func (p *waitingPod) unreadClaims(v *view) int {
	unread := len(p.Claims())
	for _, volume := range v.Storage.Volumes {
		if volume.PodUID == p.UID && !volume.Partial {
			unread--
		}
	}
	return unread
}
