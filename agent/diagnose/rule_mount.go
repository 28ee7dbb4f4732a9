package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// volumeMountFailed gives one finding for each driver, and one for each pod whose own spec is at fault.
func volumeMountFailed(v *view) []Finding {
	var findings []Finding
	for _, pod := range v.waiting {
		failure, ok := mountFailure(v, pod)
		if !ok {
			continue
		}
		since := failure.First
		// A call that hangs is logged only when it gives up, long after the harm began.
		if timeout, ok := pod.timeout(); ok {
			since = earliest(since, pod.waitBefore(timeout, v))
		}
		// What an outage or a lagging apiserver caused counts only if it happens again afterwards.
		if isFromAPI(failure) {
			since = latest(since, pod.unblocked(v))
		}
		finding := Finding{
			Subject:   failure.Driver,
			Since:     since,
			Tentative: failure.Time.Before(since),
			Evidence:  failure.Error,
			Next:      "read the error; the kubelet retries within 2 minutes of its cause being mended.",
			Pods: []AffectedPod{{
				PodRef:   pod.PodRef,
				Summary:  fmt.Sprintf("this pod waits because the kubelet fails to set up its volume %s.", failure.Volume),
				Evidence: failure.Error,
			}},
		}
		if isWorkloads(pod, failure) {
			finding.Subject, finding.Owner = pod.UID, OwnerWorkload
			finding.Summary = fmt.Sprintf("pod %s waits because the kubelet fails to set up its volume %s.", pod, failure.Volume)
			finding.Next = "check that volume in the pod's spec, and what it refers to; the kubelet retries within 2 minutes."
		} else if failure.Driver != "" && !strings.Contains(failure.Driver, "/") {
			finding.Next = fmt.Sprintf("check that the pod of CSI driver %s runs on this node, and read its log.", failure.Driver)
		}
		findings = merge(findings, finding)
	}
	for i, f := range findings {
		if f.Owner != OwnerWorkload {
			findings[i].Summary = fmt.Sprintf("%s cannot start because the kubelet fails to %s.", namePods(f.Pods), failedStep(f.Subject, len(f.Pods)))
		}
	}
	return findings
}

func failedStep(driver string, pods int) string {
	if driver == "" {
		return "look up " + agree(pods, "its claim", "their claims")
	}
	return fmt.Sprintf("mount %s (%s)", agree(pods, "its volume", "their volumes"), driver)
}

// mountFailure returns the oldest error that still holds the pod up, one that is not the workload's if there is any.
func mountFailure(v *view, pod *waitingPod) (facts.Series, bool) {
	failures := slices.DeleteFunc(slices.Clone(pod.series), func(s facts.Series) bool {
		return (s.Kind != facts.MountFailed && s.Kind != facts.VolumeLookupFailed) ||
			s.Cause == facts.NoRelationship || !v.isLive(s) || !pod.lacks(s.Volume) || pod.isSuperseded(s, s.Volume)
	})
	slices.SortStableFunc(failures, func(a, b facts.Series) int {
		return cmp.Or(a.First.Compare(b.First), cmp.Compare(a.Volume, b.Volume))
	})
	if len(failures) == 0 {
		return facts.Series{}, false
	}
	return failures[max(0, slices.IndexFunc(failures, func(s facts.Series) bool { return !isWorkloads(pod, s) }))], true
}

func isWorkloads(pod *waitingPod, failure facts.Series) bool {
	return failure.Cause == facts.BadSpec || isInline(pod.Pod, failure.Volume)
}

func (p *waitingPod) timeout() (facts.Series, bool) {
	if i := slices.IndexFunc(p.series, func(s facts.Series) bool { return s.Kind == facts.VolumeWaitTimedOut }); i >= 0 {
		return p.series[i], true
	}
	return facts.Series{}, false
}

// waitBefore is when the pod began the wait for its volumes alone that ended in timeout.
func (p *waitingPod) waitBefore(timeout facts.Series, v *view) time.Time {
	return latest(timeout.First.Add(-facts.VolumeWait), p.unblocked(v))
}

// unblocked is the last time at which something other than its volumes is known to have held the pod up.
func (p *waitingPod) unblocked(v *view) time.Time {
	at := latest(p.since, v.APIPath.Recovered)
	for _, series := range p.series {
		if series.Cause == facts.NoRelationship || series.Cause == facts.BadSpec {
			at = latest(at, series.Time)
		}
	}
	return at
}

// merge adds a one-pod finding to the finding with its subject, if there is one. The oldest sure one speaks for all.
func merge(findings []Finding, added Finding) []Finding {
	i := slices.IndexFunc(findings, func(f Finding) bool { return f.Subject == added.Subject })
	if i < 0 {
		return append(findings, added)
	}
	pods := slices.Concat(findings[i].Pods, added.Pods)
	if f := findings[i]; (f.Tentative && !added.Tentative) || (f.Tentative == added.Tentative && added.Since.Before(f.Since)) {
		findings[i] = added
	}
	findings[i].Pods = pods
	return findings
}

// volumeMountTimeout gives one finding for all pods that wait for a claim, and one for each other pod.
func volumeMountTimeout(v *view) []Finding {
	var findings []Finding
	for _, pod := range v.waiting {
		timeout, ok := pod.timeout()
		if !ok {
			continue
		}
		missing := slices.DeleteFunc(slices.Clone(timeout.Unmounted), func(name string) bool {
			return !pod.lacks(name) || !slices.ContainsFunc(pod.Volumes, func(volume facts.Volume) bool { return volume.Name == name })
		})
		if len(missing) == 0 {
			continue
		}
		slices.Sort(missing)
		waits := fmt.Sprintf("waits for %s %s, and the kubelet has logged no cause.", agree(len(missing), "volume", "volumes"), list(missing))
		finding := Finding{
			Since: pod.waitBefore(timeout, v),
			// A kubelet that restarts begins its wait again, in silence.
			Tentative: !v.isLive(timeout),
			Next:      "see whether the volume is attached to this node (kubectl get volumeattachments), and whether its driver's controller and node pods run.",
			Pods:      []AffectedPod{{PodRef: pod.PodRef, Summary: "this pod " + waits}},
		}
		finding.Summary = fmt.Sprintf("pod %s %s", pod, waits)
		if !slices.ContainsFunc(missing, func(name string) bool { return !isInline(pod.Pod, name) }) {
			finding.Subject, finding.Owner = pod.UID, OwnerWorkload
			finding.Next = "check that the server or driver named in the pod's spec answers from this node."
		}
		findings = merge(findings, finding)
	}
	for i, f := range findings {
		if len(f.Pods) > 1 {
			findings[i].Summary = namePods(f.Pods) + " wait for their volumes, and the kubelet has logged no cause."
		}
	}
	return findings
}
