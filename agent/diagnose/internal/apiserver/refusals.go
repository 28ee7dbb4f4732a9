package apiserver

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// minRefusals is more than the restart of one or two apiservers causes.
const minRefusals = 3

// someRefused makes a rule for requests that are refused while the heartbeat gets through. It raises the condition only if
// a pod waits for such a request.
func someRefused(cause facts.Cause, what, next string) func(*rule.View) []rule.Finding {
	return func(v *rule.View) []rule.Finding {
		// What an outage caused counts only if it goes on.
		after := v.LastOutage().Add(recoveryDelay)
		isRefused := func(s facts.Series) bool {
			// Where the kubelet shares its process, as in k3s, other components' refusals are in its log.
			return s.Cause == cause && v.IsLive(s) && s.Time.After(after) && (cause != facts.Forbidden || strings.HasPrefix(s.User, facts.NodeUser("")))
		}
		f := rule.Finding{Subject: "pods", Owner: rule.OwnerControlPlane, Tentative: true, Next: next}
		count := func(s facts.Series) {
			first := rule.Latest(s.First, after)
			if sure := s.Time.Sub(first) >= rule.OutageDelay && s.Count >= minRefusals; f.Evidence == "" || (sure && f.Tentative) {
				f.Since, f.Evidence, f.Tentative = first, s.Error, !sure
			}
		}
		for _, pod := range v.Waiting {
			if i := slices.IndexFunc(pod.Series, func(s facts.Series) bool { return isRefused(s) && stillNeeds(pod, s) }); i >= 0 {
				count(pod.Series[i])
				f.Pods = append(f.Pods, rule.AffectedPod{PodRef: pod.PodRef, Summary: "this pod waits because " + what + ".", Evidence: pod.Series[i].Error})
			}
		}
		if len(f.Pods) > 0 {
			f.Summary, f.Brief.Cause = fmt.Sprintf("%s cannot start because %s.", rule.NamePods(f.Pods), what), what+"."
			f.Conclude("Storage is not at fault.")
			return []rule.Finding{f}
		}
		for _, series := range v.Log.Series {
			// A watch on a Secret or ConfigMap is a pod's doing.
			if series.Kind == facts.ReflectorFailed && series.Object == (facts.Object{}) && isRefused(series) {
				count(series)
			}
		}
		if f.Evidence == "" {
			return nil
		}
		f.Subject, f.EventsOnly, f.Summary = "watches", true, what+"."
		f.Conclude("No pod is known to wait for that.")
		return []rule.Finding{f}
	}
}

// stillNeeds reports whether the pod lacks what a failed request was for.
func stillNeeds(p *rule.WaitingPod, failure facts.Series) bool {
	if failure.Kind == facts.ReflectorFailed {
		return p.IsHeldBy(failure) && !rule.CannotExist(failure.Object)
	}
	return p.Lacks(failure.Volume) && !p.IsSuperseded(failure, failure.Volume)
}
