package kubelet

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// confirmExits judges each period of exits as a whole, because a crash loop's lines alternate between the kubelet, systemd and a new start.
func confirmExits(log facts.SavedLog, own, all []*rule.LoggedError) {
	var causes, refusals rule.Timeline
	for _, e := range all {
		switch {
		case !e.Confirmed || e.Reason == downReason:
		case e.Signal.Exit != 0:
			causes.Add(e)
		case e.Reason == "KubeletUnauthorized":
			refusals.Add(e)
		}
	}
	for len(own) > 0 {
		span, n := own[0].Span, 1
		for ; n < len(own) && rule.Overlap(span, own[n].Span, conditionDelay); n++ {
			span.Add(own[n].Span)
		}
		period := own[:n]
		own = own[n:]

		// The kubelet's own words say more than systemd's, and its latest say the most.
		best := slices.MaxFunc(period, func(a, b *rule.LoggedError) int {
			return cmp.Or(cmp.Compare(rank(a), rank(b)), a.Last.Compare(b.Last))
		})
		explained := (best.Signal.Exit >= facts.UnitFailed && causes.IsNear(best)) || (isOfCredentials(best.Signal) && refusals.IsNear(best))
		confirmed, repeats := !explained && showsHarm(log, period, span, best), 0
		for _, e := range period {
			if e.Signal.Exit == best.Signal.Exit && e.Signal.Error == best.Signal.Error {
				repeats += e.Count
			}
		}
		for _, e := range period {
			// systemd stops a unit between two restarts, too.
			e.Confirmed = confirmed && (e.Signal.Exit != facts.UnitStopped || e == best)
			e.Routine, e.Lasted, e.LoggedOnce = true, span.Length(), true
			e.Summary = strings.TrimSuffix(describe(best.Signal, repeats > 1), ".")
			e.Next = remedy(best.Signal) + ", then start the kubelet."
		}
	}
}

func rank(e *rule.LoggedError) int {
	return slices.Index([]facts.ExitKind{facts.UnitStopped, facts.UnitFailed, facts.ExitError, facts.ExitPanic}, e.Signal.Exit)
}

// showsHarm reports whether a period of exits lasted, or is how the log ends.
func showsHarm(log facts.SavedLog, period []*rule.LoggedError, span facts.Span, best *rule.LoggedError) bool {
	ended := !slices.ContainsFunc(period, func(e *rule.LoggedError) bool { return !e.Ended })
	endsLog := log.Kubelet.Last.Sub(span.Last) <= facts.KubeletSettle
	switch {
	case best.Signal.Exit == facts.UnitStopped:
		return !ended && endsLog
	// By kubeadm's design, a kubelet fails for want of its files until the node joins.
	case strings.Contains(best.Signal.Error, "no such file or directory") && (ended || !endsLog) && strings.Contains(best.Signal.Error, "config"):
		return false
	case ended:
		return span.Length() >= conditionDelay
	default:
		return endsLog || rule.IsExcerpt(log) || span.Length() >= rule.EventDelay
	}
}
