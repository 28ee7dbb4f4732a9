package report

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/episode"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// MaxBlock is the longest that Report waits for an apiserver: to read the Node and
// patch it, and then for an Event that begins at the last moment and takes four requests.
const MaxBlock = 2*requestTimeout + maxSyncTime + 4*requestTimeout

// Status is what the Reporter reports, whether or not it has reached the cluster. It is never changed once it is returned.
type Status struct {
	// Findings are those that have earned their Events, and have not ended.
	Findings []diagnose.Finding
	// Conditions lacks those whose probes are warming up, and those that nothing checks.
	Conditions map[diagnose.Condition]corev1.ConditionStatus
	// Failing says that the latest request for the Node or for an Event failed.
	Failing bool
	// DroppedFindings counts the ended findings whose Events were given up, and RefusedEvents the Events on pods that were refused.
	DroppedFindings, RefusedEvents uint64
}

// Status must follow each Report, and takes the same diagnosis.
func (r *Reporter) Status(diagnosis diagnose.Diagnosis) Status {
	status := Status{
		Conditions:      map[diagnose.Condition]corev1.ConditionStatus{},
		Failing:         r.cutOff || r.conditionsPause.failing || r.events.failing,
		DroppedFindings: r.dropped, RefusedEvents: r.events.refused,
	}
	for _, e := range r.episodes.Active() {
		status.Findings = append(status.Findings, e.Finding())
	}
	for _, covered := range episode.CoverageOf(diagnosis) {
		if len(covered.Reasons) == 0 {
			continue
		}
		name := covered.Condition
		old := r.conditions.published[name]
		// In an outage, the last status stands in for the patch that could not be sent.
		if last, ok := r.lastStatus[name]; ok && last != old.Status {
			old = corev1.NodeCondition{Status: last}
		}
		if condition, ok := r.episodes.Condition(covered, old); ok {
			status.Conditions[name] = condition.Status
		} else if old.Status != "" {
			status.Conditions[name] = old.Status
		}
	}
	r.lastStatus = status.Conditions
	return status
}

// Backdate returns the findings with the start times that their Events report, which may be an earlier agent's.
func (r *Reporter) Backdate(findings []diagnose.Finding) []diagnose.Finding {
	findings = slices.Clone(findings)
	for _, e := range r.episodes.Active() {
		for i, f := range findings {
			if f.Reason == e.Finding().Reason && f.Subject == e.Finding().Subject {
				findings[i].Since = e.Since()
			}
		}
	}
	return findings
}

// Reported returns what this agent, or an earlier one, has reported and not taken back.
func (r *Reporter) Reported() facts.Reported {
	reported := facts.Reported{Since: map[string]time.Time{}, Cleared: map[string]time.Time{}}
	for name, c := range r.conditions.published {
		switch c.Status {
		case corev1.ConditionTrue:
			reported.Since[c.Reason], reported.Raised = c.LastTransitionTime.Time, append(reported.Raised, string(name))
		case corev1.ConditionFalse:
			reported.Cleared[string(name)] = c.LastTransitionTime.Time
		}
	}
	// An episode knows the start better than a condition does. Of several with one reason, the first counts.
	for _, e := range slices.Backward(r.episodes.Active()) {
		reported.Since[string(e.Finding().Reason)] = e.Since()
	}
	return reported
}

// IsIdle reports whether the cluster has all that there is to report, and no episode is left to follow.
func (r *Reporter) IsIdle() bool {
	return r.adopted && !r.cutOff && !r.conditionsPause.failing && r.conditions.current && r.episodes.Len() == 0
}

// Heartbeat is when the conditions must be written again at the latest.
func (r *Reporter) Heartbeat() time.Time { return r.conditions.heartbeat }
