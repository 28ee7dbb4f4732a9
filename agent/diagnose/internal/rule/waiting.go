package rule

import (
	"regexp"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Bound returns the PersistentVolumes that are known to be the pod's, and that it still lacks.
func (p *WaitingPod) Bound(v *View) []facts.BoundVolume {
	return slices.DeleteFunc(slices.Clone(v.Storage.Volumes), func(volume facts.BoundVolume) bool {
		return volume.PodUID != p.UID || !p.Lacks(volume.Name)
	})
}

// UnreadClaims counts the pod's claims that have not been followed to the end.
func (p *WaitingPod) UnreadClaims(v *View) int {
	unread := len(p.Claims())
	for _, volume := range v.Storage.Volumes {
		if volume.PodUID == p.UID && !volume.Partial {
			unread--
		}
	}
	return unread
}

// IsHeldBy reports whether the pod, going by its spec and by the node, still lacks the refused object.
func (p *WaitingPod) IsHeldBy(denial facts.Series) bool {
	if denial.Kind == facts.ReflectorFailed && p.State == facts.PodConfiguring {
		return slices.Contains(p.Needs, denial.Object)
	}
	return slices.ContainsFunc(p.Volumes, func(volume facts.Volume) bool {
		needed := slices.Contains(volume.Needs, denial.Object) ||
			(denial.Object.Resource == facts.PersistentVolumes && volume.Claim != "") ||
			(denial.Object == facts.Object{Resource: facts.ServiceAccounts} && denial.Volume == volume.Name)
		return needed && (denial.Volume == "" || denial.Volume == volume.Name) &&
			p.Lacks(volume.Name) && !p.IsSuperseded(denial, volume.Name)
	})
}

var objectName = regexp.MustCompile(`^[a-z0-9.-]{1,253}$`)

// CannotExist reports whether a pod's spec, which may give any text for a name, is why the request for an object fails.
func CannotExist(object facts.Object) bool { return !objectName.MatchString(object.Name) }

// Volume is zero if the spec has none of that name.
func (p *WaitingPod) Volume(name string) facts.Volume {
	if i := slices.IndexFunc(p.Volumes, func(volume facts.Volume) bool { return volume.Name == name }); i >= 0 {
		return p.Volumes[i]
	}
	return facts.Volume{}
}

// WaitingPod is a pod that has not started, with what the node shows of it.
type WaitingPod struct {
	*facts.Pod
	// Since is when its wait began, in this boot.
	Since time.Time
	// NeedsVolumes is false once the kubelet has gone on to the sandbox.
	NeedsVolumes bool
	// SetUp names the volumes that are ready, as facts.VolumeMount.Name does.
	SetUp []string
	// Series are the errors that name the pod or an object it needs, oldest first.
	Series []facts.Series
}

// IsInline reports whether a name that the kubelet uses is that of a volume
// without a claim. Anyone who can create a pod can make such a volume fail.
func IsInline(pod *facts.Pod, name string) bool {
	return slices.ContainsFunc(pod.Volumes, func(volume facts.Volume) bool { return volume.Name == name && volume.Claim == "" })
}

func (p *WaitingPod) isConcernedBy(series facts.Series) bool {
	if series.Time.Before(p.Since) {
		return false // About an earlier pod of the same name, or another user of the object.
	}
	if series.Kind != facts.ReflectorFailed {
		return series.Pod.Matches(p.PodRef)
	}
	return slices.Contains(p.Needs, series.Object) ||
		slices.ContainsFunc(p.Volumes, func(volume facts.Volume) bool { return slices.Contains(volume.Needs, series.Object) })
}

// Lacks reports whether the pod may still be waiting for the named volume.
func (p *WaitingPod) Lacks(name string) bool {
	if !p.NeedsVolumes || slices.Contains(p.SetUp, name) {
		return false
	}
	if IsInline(p.Pod, name) {
		return true
	}
	// A claim's volume is mounted under its PersistentVolume's name, which the
	// spec does not give. It is known to be there only when all of them are.
	return len(slices.DeleteFunc(slices.Clone(p.SetUp), func(ready string) bool { return IsInline(p.Pod, ready) })) < len(p.Claims())
}

// identify takes the kubelet's names for some of the pod's volumes. It gives their names as in Finding.Volumes, where known, and their claims.
func (p *WaitingPod) identify(v *View, names []string) (volumes []string, claims []facts.Object) {
	for _, name := range names {
		claim := p.Volume(name).Claim
		if claim == "" {
			volumes = append(volumes, name)
			continue
		}
		claims = append(claims, facts.Object{Resource: facts.Claims, Namespace: p.Namespace, Name: claim})
		for _, bound := range v.Storage.Volumes {
			if bound.PodUID == p.UID && bound.Claim == claim {
				volumes = append(volumes, bound.Name)
			}
		}
	}
	return volumes, claims
}
