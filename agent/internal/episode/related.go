package episode

import (
	"maps"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const (
	// symptomGrace is how long the symptoms of a cause that has gone may take to go too.
	symptomGrace = 20 * time.Second
	// explainedMemory is longer than the delay of every fallback reason.
	explainedMemory = 10 * time.Minute
)

// explains reports whether cause hides symptom, for a pod that both have.
func explains(cause, symptom diagnose.Finding) bool {
	return slices.Contains(symptom.Entry().HiddenBy, cause.Reason) && sharePod(cause, symptom)
}

// hasLeftSymptom reports whether symptom shows only because the episode's finding, which hid it, has just gone.
func (e *Episode) hasLeftSymptom(symptom diagnose.Finding, now time.Time) bool {
	return e.isActive() && e.seen.Before(now) && now.Sub(e.seen) <= symptomGrace && explains(e.finding, symptom)
}

// isMaskedByOutage reports whether the finding is missing only because a later outage of the API or the kubelet holds up its pods too.
// That outage is not its cause, and to end the episode would clear its condition while those pods still wait.
func (e *Episode) isMaskedByOutage(findings []diagnose.Finding) bool {
	return e.phase == raised && slices.ContainsFunc(findings, func(outage diagnose.Finding) bool {
		return (outage.Entry().CutsOffKubelet || outage.Entry().StopsKubelet) && outage.Since.After(e.since) && explains(outage, e.finding)
	})
}

// noteSiblings records the other findings of its reason that its pods have at the same time, such as for a second volume.
func (e *Episode) noteSiblings(findings []diagnose.Finding) {
	e.siblings = nil
	for i := range findings {
		if other := &findings[i]; other.Reason == e.finding.Reason && sharePod(*other, e.finding) {
			e.siblings = append(e.siblings, other.Subject)
		}
	}
}

// closeSuperseded cancels the Resolved of each pod whose problem another finding now explains. If there is such a pod, it cancels the Node's too.
func (e *Episode) closeSuperseded(findings []diagnose.Finding) {
	for _, other := range findings {
		isSuccessor := other.Reason == e.finding.Reason && !slices.Contains(e.siblings, other.Subject)
		if !isSuccessor && !slices.Contains(e.finding.Entry().HiddenBy, other.Reason) {
			continue
		}
		for _, pod := range other.Pods {
			e.closed[Target(pod.PodRef)] = true
		}
		e.closed[node] = e.closed[node] || sharePod(other, e.finding)
	}
}

// Superseded reports whether an episode that has just ended gave way to another finding.
func (e *Episode) Superseded() bool { return e.closed[node] }

// explained holds, by UID, when each pod was last part of a finding with a specific reason. After that
// cause is fixed, the kubelet's backoff can hold the pod for two more minutes, which is not a new problem.
type explained map[string]time.Time

// apply records a specific finding. It moves the start of a fallback finding to when its pods' last cause ended, if that is later.
func (x explained) apply(f diagnose.Finding, now time.Time) diagnose.Finding {
	entry := f.Entry()
	if !entry.Fallback {
		for _, pod := range f.Pods {
			if !f.Tentative && !f.EventsOnly {
				x[pod.UID] = now
			}
		}
		return f
	}
	first := now
	for _, pod := range f.Pods {
		if at := x[pod.UID]; at.Before(first) {
			first = at
		}
	}
	if len(f.Pods) > 0 && first.After(f.Since) {
		f.Since, f.Tentative = first, f.Tentative || now.Sub(first) < max(entry.EventAfter, symptomGrace)
	}
	return f
}

func (x explained) prune(now time.Time) {
	maps.DeleteFunc(x, func(_ string, at time.Time) bool { return now.Sub(at) > explainedMemory })
}
