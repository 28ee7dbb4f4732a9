package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/lazyregexp"
)

// The kubelet reads a claim again every 10 to 15 s, and says nothing once it is bound.
const claimJustRead, claimRetry = 5 * time.Second, 20 * time.Second

func volumeClaimNotReady(v *view, pod *waitingPod) (blockage, bool) {
	failure, ok := pod.firstFailure(v, causesOf[VolumeClaimNotReady]...)
	claim, age := pod.volume(failure.Volume).Claim, v.now.Sub(failure.Time)
	return blockage{
		workloads: true,
		replicas:  pod.Namespace + "/" + claim,
		since:     failure.First,
		// The Event waits for an answer that is new.
		tentative: age > claimRetry || (age > claimJustRead && failure.Time.Sub(failure.First) < eventDelay-claimJustRead),
		because:   fmt.Sprintf("claim %s, of its volume %s, %s.", claim, failure.Volume, claimFaultInWords(failure.Claim)),
		evidence:  failure.Error,
		next:      fmt.Sprintf("run kubectl describe pvc --namespace %s %s, and read its Events.", pod.Namespace, claim),
	}, ok
}

// claimBoundAfter reports whether the agent has seen the claim bound since the kubelet last found it not to be.
func (p *waitingPod) claimBoundAfter(failure facts.Series, v *view) bool {
	return failure.Cause == facts.ClaimNotReady && slices.ContainsFunc(v.Storage.Volumes, func(volume facts.BoundVolume) bool {
		return volume.PodUID == p.UID && volume.Claim == p.volume(failure.Volume).Claim && volume.ClaimSeen.After(failure.Time)
	})
}

func claimFaultInWords(fault facts.ClaimFault) string {
	switch fault {
	case facts.ClaimMissing:
		return "does not exist"
	case facts.ClaimUnbound:
		return "is not bound"
	case facts.ClaimDeleting:
		return "is being deleted"
	default:
		return "has no PersistentVolume that is bound to it"
	}
}

func volumeSourceMissing(v *view, pod *waitingPod) (blockage, bool) {
	failure, ok := pod.firstFailure(v, causesOf[VolumeSourceMissing]...)
	b := blockage{
		workloads: true,
		since:     failure.First,
		because:   fmt.Sprintf("its volume %s names %s.", failure.Volume, missingSource(failure.Signal, pod.volume(failure.Volume).Needs)),
		evidence:  failure.Error,
		next:      "create it; the kubelet retries within 2 minutes. If the name is wrong, mend it in the pod's template and replace the pod.",
	}
	if failure.Object.Name != "" {
		b.replicas = fmt.Sprintf("%s/%s/%s", pod.Namespace, failure.Object.Resource, failure.Object.Name)
	}
	return b, ok
}

// missingSource names what an error says is missing. The kubelet does not say which object lacks a key, but needs may.
func missingSource(failure facts.Signal, needs []facts.Object) string {
	kind := "ConfigMap"
	if failure.Object.Resource == facts.Secrets {
		kind = "Secret"
	}
	needs = slices.DeleteFunc(slices.Clone(needs), func(o facts.Object) bool { return o.Resource != failure.Object.Resource || cannotExist(o) })
	switch {
	case failure.Object.Name != "":
		return fmt.Sprintf("%s %s, which does not exist", kind, failure.Object.Name)
	case failure.Key != "" && len(needs) == 1:
		return fmt.Sprintf("the key %s, which %s %s does not have", failure.Key, kind, needs[0].Name)
	case failure.Key != "":
		return fmt.Sprintf("the key %s, which its %s does not have", failure.Key, kind)
	default:
		return "a Secret, a ConfigMap or a key that does not exist"
	}
}

func volumeSourceSyncTimeout(v *view, pod *waitingPod) (blockage, bool) {
	failure, ok := pod.firstFailure(v, causesOf[VolumeSourceSyncTimeout]...)
	b := blockage{
		// What an outage or a lagging apiserver caused counts only if it happens again afterwards.
		since:    latest(failure.First, pod.unblocked(v)),
		because:  fmt.Sprintf("the kubelet cannot get the Secret or ConfigMap of its volume %s from the apiserver. Storage is not at fault.", failure.Volume),
		evidence: failure.Error,
		next:     "read the kubelet's reflector errors (journalctl -u kubelet | grep reflector), and check the apiservers' load.",
	}
	// The kubelet waits only a second for the object, so a single miss is routine.
	b.tentative = failure.Time.Sub(b.since) < denialSpan
	for _, series := range pod.series {
		if series.Kind == facts.ReflectorFailed && v.isLive(series) && slices.Contains(pod.volume(failure.Volume).Needs, series.Object) {
			b.evidence = series.Error
		}
	}
	if b.workloads = slices.ContainsFunc(pod.volume(failure.Volume).Needs, cannotExist); b.workloads {
		b.because = fmt.Sprintf("its volume %s gives a name that no Secret or ConfigMap can have.", failure.Volume)
		b.next = "mend that name in the pod's template and replace the pod: its own volumes cannot be edited."
	}
	return b, ok
}

var objectName = lazyregexp.New(`^[a-z0-9.-]{1,253}$`)

// cannotExist reports whether a pod's spec, which may give any text for a name, is why the request for an object fails.
func cannotExist(object facts.Object) bool { return !objectName.MatchString(object.Name) }

// ownershipPatience is how long current kubelets take to warn. 1.17 warns as it starts, on every mount.
const ownershipPatience = 30 * time.Second

func volumeOwnershipSlow(v *view, pod *waitingPod) (blockage, bool) {
	warning, warned := pod.lastOf(facts.OwnershipSlow)
	// The kubelet logs no end, but the pod moves on at once if nothing else is lacking.
	if !warned || !pod.needsVolumes || !slices.Contains(pod.setUp, warning.Volume) || len(pod.failures(v)) > 0 ||
		slices.ContainsFunc(pod.Volumes, func(volume facts.Volume) bool { return volume.Claim != "" && pod.lacks(volume.Name) }) {
		return blockage{}, false
	}
	next := "wait: deleting the pod starts it over."
	if stepApplies(stepChangePolicy, v.Node.ServerMinor) {
		next += " For next time, set fsGroupChangePolicy: OnRootMismatch."
	}
	return blockage{
		workloads: true,
		since:     pod.since,
		tentative: v.now.Sub(pod.since) < ownershipPatience || v.now.Sub(warning.Time) < ownershipPatience/3,
		because:   fmt.Sprintf("volume %s is mounted, but the kubelet is still giving each of its files to the pod's fsGroup.", warning.Volume),
		next:      next,
	}, true
}

// volume is zero if the spec has none of that name.
func (p *waitingPod) volume(name string) facts.Volume {
	if i := slices.IndexFunc(p.Volumes, func(volume facts.Volume) bool { return volume.Name == name }); i >= 0 {
		return p.Volumes[i]
	}
	return facts.Volume{}
}
