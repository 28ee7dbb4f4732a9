package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// denialSpan is far longer than the race that any pod can lose just after it is bound.
	denialSpan = 15 * time.Second
	// lookupRetry is the populator's pace. After a longer silence, it has probably been allowed.
	lookupRetry = 20 * time.Second
	// mountBackoff is how long the kubelet can take to retry a mount once it has the object.
	mountBackoff = 125 * time.Second
)

func nodeAuthorizerLag(v *view) []Finding {
	var sure, unsure []AffectedPod
	var sureSince, unsureSince time.Time
	for _, pod := range v.waiting {
		denial, confirmed, ok := firstDenial(v, pod)
		if !ok {
			continue
		}
		affected := AffectedPod{
			PodRef: pod.PodRef,
			Summary: "this pod waits because an apiserver does not yet know that it is on this node, " +
				"and refuses the kubelet its " + nameObject(denial.Object) + ". Neither storage nor the pod is at fault.",
			Evidence: denial.Error,
		}
		if confirmed {
			sure, sureSince = append(sure, affected), earliest(sureSince, denial.First)
		} else {
			unsure, unsureSince = append(unsure, affected), earliest(unsureSince, denial.First)
		}
	}
	// Once the lag is plain, a pod that has only begun to be refused is its victim too.
	pods := slices.Concat(sure, unsure)
	if len(pods) == 0 {
		return nil
	}
	slices.SortFunc(pods, func(a, b AffectedPod) int { return comparePods(a.PodRef, b.PodRef) })

	laggards := laggardsOf(v.Reviews)
	finding := Finding{
		Since: sureSince,
		// The first Event is worth a few seconds' wait for the apiserver's name.
		Tentative: len(sure) == 0 || v.Reviews.Pending,
		Vague:     len(laggards.behind) == 0,
		Pods:      pods,
		Summary: fmt.Sprintf("%s cannot start because %s%s: %s behind. Storage is not at fault.",
			namePods(pods), laggards.doNotKnow(agree(len(pods), "it is", "they are")), laggards.others(),
			agree(max(1, len(laggards.behind)), "its Node authorizer is", "their Node authorizers are")),
		Evidence: pods[0].Evidence,
		Next:     laggards.next(),
	}
	if len(sure) == 0 {
		finding.Since = unsureSince
	}
	if v.Node.ServerMinor == 17 {
		finding.Next += " Kubernetes 1.17 has a known slow authorizer graph, fixed in 1.18."
	}
	return []Finding{finding}
}

// firstDenial returns the oldest run of refusals that still holds the pod up, a confirmed one if there is any.
func firstDenial(v *view, pod *waitingPod) (first facts.Series, confirmed, ok bool) {
	for _, series := range pod.series {
		if !isLagging(v, pod, series) {
			continue
		}
		sure := isRecent(v, series) && lastRefusal(v, series).Sub(series.First) >= denialSpan
		if !ok || (sure && !confirmed) || (sure == confirmed && series.First.Before(first.First)) {
			first, confirmed, ok = series, sure, true
		}
	}
	return first, confirmed, ok
}

// isLagging reports whether the series is a refusal that a lagging apiserver would give, and may still hold the pod up.
func isLagging(v *view, pod *waitingPod, series facts.Series) bool {
	remembered := series.Kind.MaxQuiet()
	if series.Kind == facts.ReflectorFailed {
		remembered += mountBackoff
	}
	// Another node's credentials have no claim to this node's pods, however long they wait.
	asThisNode := series.User == "" || series.User == "system:node:"+v.Node.Name
	return series.Cause == facts.NoRelationship && asThisNode && v.now.Sub(series.Time) <= remembered && pod.isHeldBy(series)
}

// isRecent reports whether the kubelet may not have asked again since the last refusal.
func isRecent(v *view, denial facts.Series) bool {
	retry := mountBackoff
	switch denial.Kind {
	case facts.VolumeLookupFailed:
		retry = lookupRetry
	case facts.ReflectorFailed:
		retry = denial.Kind.MaxQuiet()
	}
	return v.now.Sub(denial.Time) <= retry
}

// isHeldBy reports whether the pod, going by its spec and by the node, still lacks the refused object.
func (p *waitingPod) isHeldBy(denial facts.Series) bool {
	if denial.Kind == facts.ReflectorFailed && p.Stage == facts.PodConfiguring {
		return slices.Contains(p.Needs, denial.Object)
	}
	return slices.ContainsFunc(p.Volumes, func(volume facts.Volume) bool {
		needed := slices.Contains(volume.Needs, denial.Object) ||
			(denial.Object.Resource == facts.PersistentVolumes && volume.Claim != "") ||
			(denial.Object == facts.Object{Resource: facts.ServiceAccounts} && denial.Volume == volume.Name)
		return needed && (denial.Volume == "" || denial.Volume == volume.Name) &&
			p.lacks(volume.Name) && !p.isSuperseded(denial, volume.Name)
	})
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
