package rule

import (
	"cmp"
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// WithoutPod returns a clause that describes a volume which none of the listed pods uses.
func (u VolumeUse) WithoutPod() string {
	if u.Pod.UID == "" && u.Mount.GivesVolume() {
		return "which is mounted for a pod that the agent has not seen"
	}
	return "which no pod uses but this node still has"
}

// MountsOf returns a use for each volume on the device, or only for the named one if name is not empty. Unlike UsesOf, it
// includes remnants, since a volume's trouble outlasts its pod and its mount. So the pod of a use may be gone, or be the
// zero Pod.
func (v *View) MountsOf(device facts.DeviceNumber, name string) []VolumeUse {
	var uses []VolumeUse
	add := func(pod *facts.Pod, mount facts.VolumeMount) {
		if mount.Device == device && mount.Name == cmp.Or(name, mount.Name) && !v.Explained[pod.UID] {
			uses = append(uses, VolumeUse{Pod: pod, Mount: mount})
		}
	}
	for _, mount := range v.Mounts.Volumes {
		if pod := v.PodByDirUID[mount.PodDirUID]; pod != nil && mount.GivesVolume() {
			add(pod, mount)
		}
	}
	for i := range v.VolumeHealth.Remnants {
		remnant := &v.VolumeHealth.Remnants[i]
		if !slices.Contains(v.Pods.Awaited, remnant.PodDirUID) { // Otherwise, wait until the watch shows its pod.
			add(cmp.Or(v.PodByDirUID[remnant.PodDirUID], &remnant.Pod), remnant.VolumeMount)
		}
	}
	return uses
}

// IsHarmed reports whether the use's pod exists and still needs the volume. A finished pod that is being deleted needs it unmounted.
func (v *View) IsHarmed(use VolumeUse) bool {
	return v.PodByDirUID[use.Pod.DirUID] != nil && (use.Pod.State != facts.PodFinished || !use.Pod.DeleteBy.IsZero())
}

// MayBeInline reports whether the volume's pod was never seen, and its mount is of a kind that an inline volume can have.
func (u VolumeUse) MayBeInline() bool {
	return u.Pod.UID == "" && !u.Mount.IsOfClaim() && u.Mount.Plugin != "kubernetes.io/local-volume"
}

// lastUsers returns the UIDs of the pods that had a finding's volumes, so that it explains what they left behind.
func (v *View) lastUsers(finding Finding) []string {
	var uids []string
	for _, remnant := range v.VolumeHealth.Remnants {
		// A tenant can give an inline volume any name, so a workload's finding matches no remnant.
		if remnant.Pod.UID != "" && finding.Owner != OwnerWorkload && slices.Contains(finding.Volumes, remnant.Name) {
			uids = append(uids, remnant.Pod.UID)
		}
	}
	return uids
}

// UnseenKey is added to the Subject of a finding about a volume that may be a claim's or inline, because the agent never saw its pod.
const UnseenKey = "of unseen origin"

// VolumeUse is a pod that has a volume mounted.
type VolumeUse struct {
	Pod   *facts.Pod
	Mount facts.VolumeMount
}

// UsesOf returns one use for each pod that has one of the devices mounted, sorted by name. It skips the pods that a root cause explains.
func (v *View) UsesOf(devices ...facts.DeviceNumber) []VolumeUse {
	var uses []VolumeUse
	for _, mount := range v.Mounts.Volumes {
		if pod := v.PodByDirUID[mount.PodDirUID]; pod != nil && !v.Explained[pod.UID] && mount.GivesVolume() && slices.Contains(devices, mount.Device) {
			uses = append(uses, VolumeUse{Pod: pod, Mount: mount})
		}
	}
	slices.SortStableFunc(uses, func(a, b VolumeUse) int { return a.Pod.Compare(b.Pod.PodRef) })
	return slices.CompactFunc(uses, func(a, b VolumeUse) bool { return a.Pod == b.Pod })
}

// OnlyInline reports whether there is at least one use, and all are of inline volumes.
func OnlyInline(uses []VolumeUse) bool {
	return len(uses) > 0 && !slices.ContainsFunc(uses, func(use VolumeUse) bool { return !use.Pod.HasInlineVolume(use.Mount.Name) })
}
