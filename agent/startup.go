package agent

import (
	"cmp"
	"context"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// minPodRun lets an agent report a node that stops each pod as soon as it starts. It is within the pod's grace period.
const minPodRun = 8 * time.Second

// lastAtLeast returns a context that ends with parent, but no sooner than least from now. Its cancel ends it at once.
func lastAtLeast(parent context.Context, least time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	timer := time.AfterFunc(least, func() { context.AfterFunc(parent, cancel) })
	return ctx, func() { timer.Stop(); cancel() }
}

// startup decides what a new agent may report.
type startup struct{ warmUpEnd, firstVerdict time.Time }

// warmUp reports whether it is too soon for a whole diagnosis. If so, it gives the part that cannot wait.
func (s *startup) warmUp(p *probes, snapshot *facts.Snapshot, now time.Time) (urgent diagnose.Diagnosis, warming bool) {
	if !now.Before(s.warmUpEnd) {
		return diagnose.Diagnosis{}, false
	}
	// The pods have only just been listed, so a watch that is still catching up does not weaken what is urgent.
	urgent = p.rules.Diagnose(snapshot, now).Urgent()
	return urgent, isWarmingUp(snapshot) || (len(urgent.Findings) > 0 && p.cluster.pods.IsStale(now))
}

// isUndecided reports whether the agent sees signs of churn, and is too new to rule it out. It must be given each whole diagnosis.
func (s *startup) isUndecided(diagnosis diagnose.Diagnosis, now time.Time) bool {
	s.firstVerdict = cmp.Or(s.firstVerdict, now)
	return now.Sub(s.firstVerdict) < diagnose.Newcomer && diagnosis.SuspectsChurn()
}
