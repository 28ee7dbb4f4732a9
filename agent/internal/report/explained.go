package report

import (
	"maps"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// explainedMemory outlasts every fallback's delay.
const explainedMemory = 10 * time.Minute

// explained holds, by UID, when each pod was last part of a finding with a specific reason. Once that
// cause is mended, the kubelet's backoff can hold the pod for two more minutes, which is no new problem.
type explained map[string]time.Time

// apply notes a specific finding, and starts a fallback's clock no earlier than its pods' last cause ended.
func (x *explained) apply(f diagnose.Finding, now time.Time) diagnose.Finding {
	entry := f.Entry()
	if !entry.Fallback {
		if *x == nil {
			*x = explained{}
		}
		for _, pod := range f.Pods {
			if !f.Tentative && !f.EventsOnly {
				(*x)[pod.UID] = now
			}
		}
		return f
	}
	first := now
	for _, pod := range f.Pods {
		if at := (*x)[pod.UID]; at.Before(first) {
			first = at
		}
	}
	if len(f.Pods) > 0 && first.After(f.Since) {
		f.Since, f.Tentative = first, f.Tentative || now.Sub(first) < entry.EventAfter
	}
	return f
}

func (x explained) prune(now time.Time) {
	maps.DeleteFunc(x, func(_ string, at time.Time) bool { return now.Sub(at) > explainedMemory })
}
