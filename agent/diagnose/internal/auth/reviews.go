package auth

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// reviewSpan is longer than most races after a pod is bound.
const reviewSpan = 3 * time.Second

// RefusedObject returns the object to ask the apiservers about: the most recently refused one that holds up a pod. It
// returns zero unless the refusals span reviewSpan, and are old enough for the answer to confirm them.
func RefusedObject(snapshot *facts.Snapshot, now time.Time) facts.Object {
	if !slices.ContainsFunc(snapshot.Log.Series, func(s facts.Series) bool { return s.Cause == facts.NoRelationship }) {
		return facts.Object{}
	}
	var last facts.Series
	v := rule.NewView(snapshot, now)
	for _, pod := range v.Waiting {
		for _, series := range pod.Series {
			if isLagging(v, pod, series) && isWorthReview(v, series) && series.Time.After(last.Time) {
				last = series
			}
		}
	}
	return last.Object
}

func isWorthReview(v *rule.View, denial facts.Series) bool {
	// Without a name, it was not the authorizer that refused, so a review would allow it.
	return denial.Object.Name != "" && isRecent(v, denial) && denial.Time.Sub(denial.First) >= reviewSpan && v.Now.Sub(denial.First) >= rule.PlainDelay
}

// isConfirmed reports whether the refusals have outlasted any race, or an apiserver has refused the same object in a review.
func isConfirmed(v *rule.View, denial facts.Series) bool {
	span := denial.Time.Sub(denial.First)
	// After a single refusal, the kubelet may have lost only a race, and use another apiserver than one that lags.
	return span >= rule.RaceSpan || (span >= reviewSpan && slices.ContainsFunc(v.Reviews.Answers, func(answer facts.Review) bool {
		return answer.Verdict == facts.Unlinked && answer.Object == denial.Object && answer.Asked.Sub(denial.First) >= rule.PlainDelay
	}))
}

// reviewSummary sums up the apiservers' answers to the reviews.
type reviewSummary struct {
	behind []string
	// current counts those that know of the pod, and unknown those that gave no verdict.
	current, unknown int
}

func summarizeReviews(reviews facts.Reviews) reviewSummary {
	var l reviewSummary
	for _, answer := range reviews.Answers {
		switch answer.Verdict {
		case facts.Unlinked:
			l.behind = append(l.behind, answer.Endpoint.String())
		case facts.Linked:
			l.current++
		default:
			l.unknown++
		}
	}
	return l
}

func (l reviewSummary) areAll() bool { return len(l.behind) > 1 && l.current+l.unknown == 0 }

// doNotKnow says which apiservers do not yet know of the pods. itIs is "it is" or "they are".
func (l reviewSummary) doNotKnow(itIs string) string {
	who := "an apiserver does not yet know"
	switch n := len(l.behind); {
	case l.areAll():
		who = fmt.Sprintf("none of the %d apiservers knows yet", n)
	case n > 0:
		who = fmt.Sprintf("%s %s %s not yet know", rule.Plural(n, "apiserver", "apiservers"), rule.List(l.behind), rule.Plural(n, "does", "do"))
	}
	return fmt.Sprintf("%s that %s on this node", who, itIs)
}

// others returns a remark in brackets about the apiservers that are not behind. It may be empty.
func (l reviewSummary) others() string {
	var parts []string
	switch {
	case len(l.behind) == 0 && l.current > 0 && l.unknown == 0:
		// It may have caught up, or be hidden behind an endpoint that is itself a load balancer.
		return " (asked directly, each endpoint knows by now)"
	case len(l.behind) == 0 || l.current+l.unknown == 0:
		return ""
	case l.current > 0:
		parts = append(parts, fmt.Sprintf("%d other %s", l.current, rule.Plural(l.current, "apiserver does", "apiservers do")))
	}
	if l.unknown > 0 {
		parts = append(parts, fmt.Sprintf("%d more could not be checked", l.unknown))
	}
	return " (" + rule.List(parts) + ")"
}

func (l reviewSummary) next(minor int) (next, then string) {
	end := "."
	if minor == 17 {
		end = "; a known cause is fixed in 1.18."
	}
	const noRestart = "Longer timeouts will not help, and a kubelet restart only draws another apiserver."
	switch n := len(l.behind); {
	case l.areAll():
		return "check the apiservers' load and etcd latency" + end, "Slow down any mass creation or deletion of pods. Neither longer timeouts nor a kubelet restart will help."
	case n > 0 && l.current > 0:
		return "check " + rule.Plural(n, "that apiserver's", "those apiservers'") + " load and etcd latency" + end,
			fmt.Sprintf("Take %s out of the load balancer if the others can bear it. %s", rule.Plural(n, "it", "them"), noRestart)
	default:
		return "check the apiservers' load and etcd latency" + end, noRestart
	}
}
