package auth

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var nodeAuthorizerLag = rule.Entry{
	Reason:         "NodeAuthorizerLag",
	Condition:      rule.KubeletAuthProblem,
	Owner:          rule.OwnerControlPlane,
	ConditionAfter: time.Minute,
	Stages:         []rule.Stage{rule.StageLookup, rule.StageImage, rule.StageInit, rule.StageStart},
	Hides:          rule.Symptoms{At: rule.VolumeStages},
	Meaning: "An apiserver has not yet learned that a pod is on this node, so it refuses the kubelet that pod's Secrets, ConfigMaps, claims or token " +
		"with `no relationship found`. The pod is waiting, and the refusals span 15 s, or a review has confirmed them after 7 s. Storage is not at fault. " +
		"The message names the apiservers that lag, if the agent can reach them directly and may create SubjectAccessReviews. " +
		"An endpoint that is itself a load balancer answers from whichever apiserver it picks.",
	ClearedBy: "The pod gets the object, starts or is deleted.",
	Steps: []rule.Step{
		{ID: "check-control-plane", Text: "Check each apiserver's CPU, memory and etcd latency, and look for one that has just restarted."},
		{ID: "remove-from-load-balancer", Text: "Take a lagging apiserver out of the load balancer, and slow down any mass creation or deletion of pods."},
		{ID: "upgrade-control-plane", Versions: rule.Versions{First: 17, Last: 17}, Text: "On Kubernetes 1.17, upgrade the control plane: 1.18 fixed a slow authorizer graph."},
		{
			ID: "restart-kubelet", Risk: rule.RiskDisruption,
			Text: "Restarting the kubelet only draws another apiserver, which may lag too. Longer timeouts and higher QPS do not help.",
		},
		{ID: "restart-apiserver", Risk: rule.RiskDisruption, Text: "Restarting an apiserver makes it rebuild its graph from nothing, and moves its load to the others."},
		{ID: "widen-rbac", Risk: rule.RiskSecurity, Text: "Granting system:nodes wider RBAC hides the symptom, and lets any node read every Secret."},
	},
	Needs: rule.LogNeeds,
	Rule:  findNodeAuthorizerLag,
	Saved: rule.Saved{
		Causes:   []facts.Cause{facts.NoRelationship},
		Summary:  "an apiserver does not know that pods are on this node, and refuses the kubelet what they need: its Node authorizer is behind",
		Read:     readRefusal,
		Confirm:  confirmRefusals,
		Explains: func(e *rule.LoggedError) bool { return e.Signal.Cause == facts.CacheNotSynced },
	},
}

const (
	// lookupRetry is the longest gap between the populator's retries. After a longer silence, the read has probably been allowed.
	lookupRetry = 20 * time.Second
	// mountBackoff is how long the kubelet can take to retry a mount once it has the object.
	mountBackoff = 125 * time.Second
)

func findNodeAuthorizerLag(v *rule.View) []rule.Finding {
	var sure, unsure []rule.AffectedPod
	var refused []facts.Object
	var sureSince, unsureSince time.Time
	for _, pod := range v.Waiting {
		denial, confirmed, ok := firstDenial(v, pod)
		if !ok {
			continue
		}
		affected := rule.AffectedPod{
			PodRef: pod.PodRef,
			Summary: "this pod waits because an apiserver does not yet know that it is on this node, " +
				"and refuses the kubelet its " + nameObject(denial.Object) + ". Neither storage nor the pod is at fault.",
			Brief: rule.Brief{
				Cause: "an apiserver does not yet know that this pod is on this node, and refuses the kubelet its " + nameObject(denial.Object) + ".", Verdict: "Neither storage nor the pod is at fault.",
			},
			Evidence: denial.Error,
		}
		if denial.Object.Name != "" {
			refused = append(refused, denial.Object)
		}
		if confirmed {
			sure, sureSince = append(sure, affected), rule.Earliest(sureSince, denial.First)
		} else {
			unsure, unsureSince = append(unsure, affected), rule.Earliest(unsureSince, denial.First)
		}
	}
	// Once the lag is confirmed for one pod, the pods that have only just been refused are listed too.
	pods := slices.Concat(sure, unsure)
	if len(pods) == 0 {
		return nil
	}
	slices.SortFunc(pods, func(a, b rule.AffectedPod) int { return a.Compare(b.PodRef) })

	reviewSummary := summarizeReviews(v.Reviews)
	finding := rule.Finding{
		Since: sureSince,
		// The first Event waits a few seconds for the reviews, which name the apiserver.
		Tentative: len(sure) == 0 || v.Reviews.Pending,
		Vague:     len(reviewSummary.behind) == 0,
		Pods:      pods,
		Objects:   refused,
		Summary: fmt.Sprintf("%s cannot start because %s%s: %s behind. Storage is not at fault.",
			rule.NamePods(pods), reviewSummary.doNotKnow(rule.Plural(len(pods), "it is", "they are")), reviewSummary.others(),
			rule.Plural(max(1, len(reviewSummary.behind)), "its Node authorizer is", "their Node authorizers are")),
		Evidence: pods[0].Evidence,
		Brief: rule.Brief{
			Cause:   reviewSummary.doNotKnow(rule.Plural(len(pods), "a pod is", fmt.Sprint(len(pods), " pods are"))) + reviewSummary.others() + ".",
			Verdict: "Storage is not at fault.",
		},
	}
	finding.Next, finding.Then = reviewSummary.next(v.Node.ServerMinor)
	if len(sure) == 0 {
		finding.Since = unsureSince
	}
	return []rule.Finding{finding}
}

// firstDenial returns the oldest run of refusals that still holds the pod up, a confirmed one if there is any.
func firstDenial(v *rule.View, pod *rule.WaitingPod) (first facts.Series, confirmed, ok bool) {
	for _, series := range pod.Series {
		if !isLagging(v, pod, series) {
			continue
		}
		sure := isRecent(v, series) && isConfirmed(v, series)
		if !ok || (sure && !confirmed) || (sure == confirmed && series.First.Before(first.First)) {
			first, confirmed, ok = series, sure, true
		}
	}
	return first, confirmed, ok
}

// isLagging reports whether the series is a refusal that a lagging apiserver would give, and may still hold the pod up.
func isLagging(v *rule.View, pod *rule.WaitingPod, series facts.Series) bool {
	remembered := series.Kind.MaxQuiet()
	if series.Kind == facts.ReflectorFailed {
		remembered += mountBackoff
	}
	// With another node's credentials the refusal is correct, and no lag.
	asThisNode := series.User == "" || series.User == "system:node:"+v.Node.Name
	return series.Cause == facts.NoRelationship && asThisNode && v.Now.Sub(series.Time) <= remembered && pod.IsHeldBy(series)
}

// isRecent reports whether the kubelet may not have asked again since the last refusal.
func isRecent(v *rule.View, denial facts.Series) bool {
	retry := mountBackoff
	switch denial.Kind {
	case facts.VolumeLookupFailed:
		retry = lookupRetry
	case facts.ReflectorFailed:
		retry = denial.Kind.MaxQuiet()
	}
	return v.Now.Sub(denial.Time) <= retry
}

func nameObject(object facts.Object) string {
	switch object.Resource {
	case facts.Secrets:
		return "Secret " + object.Name
	case facts.ConfigMaps:
		return "ConfigMap " + object.Name
	case facts.Claims:
		return "claim " + object.Name
	case facts.ServiceAccounts:
		return "service account token"
	default:
		return "volume " + object.Name
	}
}

func readRefusal(e *rule.LoggedError) {
	e.Target, e.Note, e.FollowsNode = "", "Storage is not at fault.", true
	// A pod that is deleted as it starts gets this too, so it must be seen to last.
	e.Routine = strings.Contains(e.Signal.Error, `failed to fetch token: pod "`)
	// The apiserver refuses a deleted pod in the same words as one that it has yet to learn of.
	if resource := e.Signal.Object.Resource; resource == "pods" || resource == "nodes" {
		e.Reason = ""
	}
}

// confirmRefusals requires a pod that waits. The kubelet's watches outlive a pod that was deleted by force, and are refused all that time.
func confirmRefusals(log facts.SavedLog, own, all []*rule.LoggedError) {
	if rule.IsExcerpt(log) {
		return
	}
	var waits rule.Timeline
	for _, e := range all {
		if e.Pod != (facts.PodRef{}) && (e.Signal.Cause == facts.NoRelationship || e.Signal.Cause == facts.CacheNotSynced) {
			waits.Add(e)
		}
	}
	for _, e := range own {
		e.Confirmed = e.Confirmed && (e.Pod != (facts.PodRef{}) || waits.IsNear(e))
	}
}
