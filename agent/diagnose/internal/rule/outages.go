package rule

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// LastOutage is the latest time at which the kubelet is known to have been cut off.
func (v *View) LastOutage() time.Time {
	at := v.APIPath.Recovered
	for _, series := range v.Log.Series {
		if v.WasOutage(series) {
			at = Latest(at, series.Time)
		}
	}
	return at
}

// WasOutage reports whether a series of failed heartbeats was long enough to be an outage. It checks the Lease too,
// because the kubelet retries for a while before it logs a failure.
func (v *View) WasOutage(series facts.Series) bool {
	return series.Kind.IsHeartbeat() && series.Cause.FailsAnyRequest() &&
		(series.Time.Sub(series.First) >= OutageDelay || wasStoppedAt(v.Access.Lease, series.Time))
}

// HasStopped reports whether a gap between renewals is long enough to mean that the heartbeat has stopped.
func HasStopped(lease facts.Lease, gap time.Duration) bool { return gap >= lease.Duration*5/8 }

// wasStoppedAt reports whether the heartbeat had stopped at that time, judging by the renewals before and after it.
func wasStoppedAt(lease facts.Lease, at time.Time) bool {
	next := slices.IndexFunc(lease.Renewals, func(renewed time.Time) bool { return renewed.After(at) })
	return next > 0 && HasStopped(lease, lease.Renewals[next].Sub(lease.Renewals[next-1]))
}

// OutageDelay outlasts a load balancer's restart, and leaves time to report before the node is NotReady.
const OutageDelay = 15 * time.Second
