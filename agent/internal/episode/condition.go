package episode

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const (
	reasonNoProblem   = "NoProblem"
	reasonProbeFailed = "ProbeFailed"
)

// Coverage says how well a diagnosis covers one condition.
type Coverage struct {
	Condition diagnose.Condition
	// Reasons lists those that can raise the condition. It is empty if all are switched off.
	Reasons  []diagnose.Reason
	unjudged []diagnose.Unjudged
	// remark ends the message while the condition is False.
	remark string
}

// CoverageOf returns the coverage of each of the agent's conditions.
func CoverageOf(diagnosis diagnose.Diagnosis) (all []Coverage) {
	sought := diagnosis.Enabled()
	for _, name := range diagnose.Conditions() {
		c := Coverage{Condition: name, remark: diagnosis.Remark(name)}
		for _, entry := range sought {
			if entry.Condition == name {
				c.Reasons = append(c.Reasons, entry.Reason)
			}
		}
		c.unjudged = slices.DeleteFunc(slices.Clone(diagnosis.Unjudged), func(u diagnose.Unjudged) bool { return !slices.Contains(c.Reasons, u.Reason) })
		all = append(all, c)
	}
	return all
}

// Condition returns the status, reason and message that should replace old. It
// reports false while probes warm up, and the condition must be left as it is.
func (t *Tracker) Condition(covered Coverage, old corev1.NodeCondition) (corev1.NodeCondition, bool) {
	result := func(status corev1.ConditionStatus, reason, message string) (corev1.NodeCondition, bool) {
		var remark string
		if status == corev1.ConditionFalse {
			remark = covered.remark
		}
		message = diagnose.Cut(message, diagnose.MaxMessage-len(remark)) + remark
		return corev1.NodeCondition{Type: corev1.NodeConditionType(covered.Condition), Status: status, Reason: reason, Message: message}, true
	}
	// continuesOld reports whether an earlier agent raised the condition, for what may be this episode.
	continuesOld := func(e *Episode) bool {
		return t.hasAdoptedCondition(e) && old.Status == corev1.ConditionTrue && string(e.finding.Reason) == old.Reason
	}
	wasClear, unjudged := old.Status == corev1.ConditionFalse || old.Status == "", covered.unjudged
	var raising []*Episode
	var continued, lostSource bool
	for _, e := range t.episodes {
		switch {
		case e.phase == ended || e.finding.Condition() != covered.Condition:
		case isUnjudged(unjudged, e.finding.Reason):
			lostSource = lostSource || e.phase == raised
		default:
			continued = continued || continuesOld(e)
			// An episode that the last diagnosis did not confirm keeps its condition True, but cannot make it so.
			if e.phase == raised && (!wasClear || e.confirmed.Equal(t.now)) {
				raising = append(raising, e)
			}
		}
	}

	switch {
	case len(raising) > 0 && (!continuesOld(raising[0]) || raising[0].origin == inherited):
		var others string
		if more := len(raising) - 1; more > 0 {
			others = fmt.Sprintf("(And %d more: see the Events.)", more)
		}
		return result(corev1.ConditionTrue, string(raising[0].finding.Reason), raising[0].finding.Message(raising[0].since, others))
	case continued:
		return result(old.Status, old.Reason, old.Message)
	case slices.ContainsFunc(unjudged, func(u diagnose.Unjudged) bool { return u.Failure == "" }):
		return corev1.NodeCondition{}, false
	case lostSource || len(unjudged) == len(covered.Reasons):
		return result(corev1.ConditionUnknown, reasonProbeFailed, "nodesleuth cannot tell: "+unjudged[0].Failure)
	case len(unjudged) > 0:
		return result(corev1.ConditionFalse, reasonNoProblem,
			fmt.Sprintf("nodesleuth sees no problem, but cannot check %d of %d reasons: %s", len(unjudged), len(covered.Reasons), unjudged[0].Failure))
	default:
		return result(corev1.ConditionFalse, reasonNoProblem, "nodesleuth sees no problem")
	}
}
