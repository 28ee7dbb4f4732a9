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

// UnreadClaims counts the pod's claims whose volume or attachment has yet to be looked up.
func (p *WaitingPod) UnreadClaims(v *View) int {
	unread := len(p.Claims())
	for _, volume := range v.Storage.Volumes {
		if volume.PodUID == p.UID && !volume.Partial {
			unread--
		}
	}
	return unread
}

// IsHeldBy reports whether the pod still lacks the object that the apiserver refused.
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

var objectName = regexp.MustCompile(`^[a-z0-9.-]+$`)

// CannotExist reports whether the object's name is invalid. A pod's spec may give any text as a name.
func CannotExist(object facts.Object) bool {
	return len(object.Name) > 253 || !objectName.MatchString(object.Name)
}

// Volume returns the volume of that name in the pod's spec, or zero.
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
	if p.HasInlineVolume(name) {
		return true
	}
	// A claim's volume is mounted under its PersistentVolume's name, which the
	// spec does not give. It is known to be there only when all of them are.
	return len(slices.DeleteFunc(slices.Clone(p.SetUp), func(ready string) bool { return p.HasInlineVolume(ready) })) < len(p.Claims())
}

// identify translates the kubelet's names for the pod's volumes into the names of Finding.Volumes, where known. It also returns their claims.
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
