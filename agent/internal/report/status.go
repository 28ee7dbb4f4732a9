package report

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// MaxBlock is the longest that Report waits for an apiserver: to read the Node and
// patch it, and then for an Event that begins at the last moment and takes four requests.
const MaxBlock = 2*requestTimeout + maxSyncTime + 4*requestTimeout

// Status is what the Reporter has to tell, whether or not the cluster has heard it. It is never changed once it is returned.
type Status struct {
	// Findings are those that have earned their Events, and have not ended.
	Findings []diagnose.Finding
	// Conditions lacks those that have no verdict yet, or that nothing checks.
	Conditions map[diagnose.Condition]corev1.ConditionStatus
	// Failing says that the latest request for the Node or for an Event failed.
	Failing bool
	// UntoldFindings counts the ended findings whose Events were given up, and RefusedEvents the Events on pods that were refused.
	UntoldFindings, RefusedEvents uint64
}

// Status must follow each Report, and takes the same diagnosis.
func (r *Reporter) Status(diagnosis diagnose.Diagnosis) Status {
	status := Status{
		Conditions:     map[diagnose.Condition]corev1.ConditionStatus{},
		Failing:        r.cutOff || r.conditionsPause.delay > 0 || r.events.failing,
		UntoldFindings: r.ledger.dropped, RefusedEvents: r.events.refused,
	}
	for _, e := range r.ledger.episodes {
		if e.announced && !e.ended {
			status.Findings = append(status.Findings, e.finding)
		}
	}
	sought := diagnosis.Sought()
	for _, name := range diagnose.Conditions() {
		covered := coverageOf(name, sought, diagnosis.Unjudged)
		if len(covered.reasons) == 0 {
			continue
		}
		old := r.conditions.published[name]
		// In an outage, the last verdict stands in for the patch that would have landed.
		if last, ok := r.verdicts[name]; ok && last != old.Status {
			old = corev1.NodeCondition{Status: last}
		}
		if verdict, ok := judge(name, old, r.ledger.live(name), covered); ok {
			status.Conditions[name] = verdict.Status
		} else if old.Status != "" {
			status.Conditions[name] = old.Status
		}
	}
	r.verdicts = status.Conditions
	return status
}
