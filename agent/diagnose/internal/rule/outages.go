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

// WasOutage asks the Lease too. The kubelet retries some failures for a while before it logs one, so the log alone can understate an outage.
func (v *View) WasOutage(series facts.Series) bool {
	return series.Kind.IsHeartbeat() && series.Cause.FailsAnyRequest() &&
		(series.Time.Sub(series.First) >= OutageDelay || wasStoppedAt(v.Access.Lease, series.Time))
}

func HasStopped(lease facts.Lease, gap time.Duration) bool { return gap >= lease.Duration*5/8 }

// wasStoppedAt reports whether a time lies between two renewals that were an outage apart.
func wasStoppedAt(lease facts.Lease, at time.Time) bool {
	next := slices.IndexFunc(lease.Renewals, func(renewed time.Time) bool { return renewed.After(at) })
	return next > 0 && HasStopped(lease, lease.Renewals[next].Sub(lease.Renewals[next-1]))
}

// OutageDelay outlasts a load balancer's restart, and leaves time to report before the node is NotReady.
const OutageDelay = 15 * time.Second
