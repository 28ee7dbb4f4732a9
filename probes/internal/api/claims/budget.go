package claims

import (
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// The limit on first lookups allows for one claim of each pod on a full node. The kubelet makes more requests than that for the same pods.
	firstBurst, firstRefill = 360, 2 * time.Second
	// Refreshes go on for as long as pods wait, so they get far less.
	refreshBurst, refreshRefill = 16, 6 * time.Second
	// A struggling apiserver gets enough of both to find the cause of one pod, and then next to nothing.
	strainedBurst, strainedRefill = 5, 10 * time.Minute
	// strainSpan is longer than the errors of ordinary pod churn last.
	strainSpan   = 10 * time.Second
	strainMemory = 2 * time.Minute
)

// budget bounds the lookups. A nil one allows them all.
type budget struct {
	first, refresh, strained *rate.Limiter
}

func newBudget() *budget {
	return &budget{
		first:    rate.NewLimiter(rate.Every(firstRefill), firstBurst),
		refresh:  rate.NewLimiter(rate.Every(refreshRefill), refreshBurst),
		strained: rate.NewLimiter(rate.Every(strainedRefill), strainedBurst),
	}
}

// allow takes one request from the budget.
func (b *budget) allow(first, strained bool, now time.Time) bool {
	switch {
	case b == nil:
		return true
	case strained:
		return b.strained.AllowN(now, 1)
	case first:
		return b.first.AllowN(now, 1)
	default:
		return b.refresh.AllowN(now, 1)
	}
}

// isStrained reports whether the kubelet's log shows an apiserver that lags or is overloaded, or did lately.
// The refusals about a pod that is gone or deleted do not count: any tenant can cause those.
func isStrained(snapshot *facts.Snapshot, now time.Time) bool {
	return slices.ContainsFunc(snapshot.Log.Series, func(s facts.Series) bool {
		if s.Time.Sub(s.First) < strainSpan || now.Sub(s.Time) > strainMemory {
			return false
		}
		if s.Cause == facts.NoRelationship {
			return slices.ContainsFunc(snapshot.Pods.Items, func(pod facts.Pod) bool { return pod.State != facts.PodLeaving && s.Pod.Matches(pod.PodRef) })
		}
		return s.Kind.IsHeartbeat() && (s.Cause == facts.APIThrottled || s.Cause == facts.APITooSlow || s.Cause == facts.APIFailing)
	})
}
