package claims

import (
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

const (
	coreAPI    = "/api/v1/"
	storageAPI = "/apis/storage.k8s.io/v1/"
	// settledFor is how long an object that seldom changes is used without being read again.
	settledFor = 10 * time.Minute
)

func at(path string) url.URL { return url.URL{Path: path} }

func claimAt(namespace, name string) url.URL {
	return at(coreAPI + "namespaces/" + namespace + "/persistentvolumeclaims/" + name)
}

func nodeAt(name string) url.URL {
	return url.URL{Path: coreAPI + "nodes/" + name, RawQuery: "resourceVersion=0"}
}

// follow goes from a claim to its volume, its affinity and its attachment, as far as the answers allow.
func (p *pass) follow(pod facts.Pod, claimName string) (facts.BoundVolume, bool) {
	p.admitted, p.lacking = pod.Admitted, false
	// A bound claim stays so while a pod uses it, but an earlier pod's may have been replaced.
	address := claimAt(pod.Namespace, claimName)
	claim, read := get[corev1.PersistentVolumeClaim](p, address, pod.Admitted)
	if !isUsable(claim) {
		claim, read = get[corev1.PersistentVolumeClaim](p, address, p.now.Add(-p.refresh(pod)))
	}
	if claim == nil && !read.Before(pod.Admitted) {
		p.absent = append(p.absent, facts.AbsentClaim{PodUID: pod.UID, Claim: claimName, Asked: read})
	}
	if !isUsable(claim) || read.Before(pod.Admitted) {
		return facts.BoundVolume{}, false
	}
	volume, _ := get[corev1.PersistentVolume](p, at(coreAPI+"persistentvolumes/"+claim.Spec.VolumeName), pod.Admitted)
	if volume == nil {
		return facts.BoundVolume{}, false
	}

	bound := objects.Describe(volume)
	bound.PodUID, bound.Claim, bound.ClaimSeen = pod.UID, claimName, read
	if bound.Conflict = p.conflict(pod, volume); bound.Conflict.Label == "" {
		bound.Attachment = p.attachment(pod, claimName, volume)
	}
	if bound.Attachment.Name != "" {
		bound.Driver = objects.CSISource(volume).Driver
	}
	bound.Partial = p.lacking
	return bound, true
}

// isUsable is the kubelet's test of a claim, which may be nil.
func isUsable(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && claim.Status.Phase == corev1.ClaimBound && claim.DeletionTimestamp == nil
}

// refresh is how often to read again an object that may change. It grows with the pod's wait.
func (p *pass) refresh(pod facts.Pod) time.Duration { return p.refreshSince(pod.Admitted) }

func (p *pass) refreshSince(trouble time.Time) time.Duration {
	return min(max(p.now.Sub(trouble)/4, 20*time.Second), 2*time.Minute)
}

func (p *pass) conflict(pod facts.Pod, volume *corev1.PersistentVolume) facts.AffinityConflict {
	if volume.Spec.NodeAffinity == nil || volume.Spec.NodeAffinity.Required == nil {
		return facts.AffinityConflict{}
	}
	judge := func(freshAfter time.Time) facts.AffinityConflict {
		node, _ := get[corev1.Node](p, nodeAt(p.node), freshAfter)
		if node == nil {
			return facts.AffinityConflict{}
		}
		return objects.ConflictOf(volume.Spec.NodeAffinity.Required.NodeSelectorTerms, node)
	}
	// Labels that admit the volume are trusted for longer than those that do not.
	if judge(p.now.Add(-settledFor)).Label == "" {
		return facts.AffinityConflict{}
	}
	conflict := judge(p.now.Add(-p.refresh(pod)))
	if name := volume.Spec.StorageClassName; conflict.Label != "" && name != "" {
		class, _ := get[storagev1.StorageClass](p, at(storageAPI+"storageclasses/"+name), p.now.Add(-settledFor))
		if objects.BindsImmediately(class) {
			conflict.ImmediateClass = name
		}
	}
	return conflict
}
