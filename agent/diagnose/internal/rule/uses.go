package rule

import (
	"cmp"
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// A volume's trouble does not end with its pod, nor with its line in the mount table. It ends when nothing is left of the volume.

// WithoutPod is a clause for a volume that harms no pod in the list.
func (u VolumeUse) WithoutPod() string {
	if u.Pod.UID == "" && u.Mount.GivesVolume() {
		return "which is mounted for a pod that the agent has not seen"
	}
	return "which no pod uses but this node still has"
}

// MountsOf is usesOf, but with each of a pod's volumes on the device, or only the named one, and with their remnants.
// The pod of a use may have gone, or be the zero Pod.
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
		if !slices.Contains(v.Pods.Awaited, remnant.PodDirUID) { // Its pod is worth the wait.
			add(cmp.Or(v.PodByDirUID[remnant.PodDirUID], &remnant.Pod), remnant.VolumeMount)
		}
	}
	return uses
}

// IsHarmed reports whether the use's pod is there to suffer. One that is being deleted cannot go until the volume is unmounted.
func (v *View) IsHarmed(use VolumeUse) bool {
	return v.PodByDirUID[use.Pod.DirUID] != nil && (use.Pod.State != facts.PodFinished || !use.Pod.DeleteBy.IsZero())
}

// MayBeInline is true of a volume whose pod was never seen, unless only a claim gives such a mount.
func (u VolumeUse) MayBeInline() bool {
	return u.Pod.UID == "" && !u.Mount.IsOfClaim() && u.Mount.Plugin != "kubernetes.io/local-volume"
}

// lastUsers returns the UIDs of the pods that had a finding's volumes, so that it explains what they left behind.
func (v *View) lastUsers(finding Finding) []string {
	var uids []string
	for _, remnant := range v.VolumeHealth.Remnants {
		// The name of an inline volume is any tenant's to choose.
		if remnant.Pod.UID != "" && finding.Owner != OwnerWorkload && slices.Contains(finding.Volumes, remnant.Name) {
			uids = append(uids, remnant.Pod.UID)
		}
	}
	return uids
}

// UnseenKey tells apart the findings about devices of unseen origin.
const UnseenKey = "of unseen origin"

// VolumeUse is a pod that has a volume mounted.
type VolumeUse struct {
	Pod   *facts.Pod
	Mount facts.VolumeMount
}

// UsesOf returns the uses of the devices, in the order of the pods' names, less those that a root cause explains.
func (v *View) UsesOf(devices ...facts.DeviceNumber) []VolumeUse {
	var uses []VolumeUse
	for _, mount := range v.Mounts.Volumes {
		if pod := v.PodByDirUID[mount.PodDirUID]; pod != nil && !v.Explained[pod.UID] && mount.GivesVolume() && slices.Contains(devices, mount.Device) {
			uses = append(uses, VolumeUse{Pod: pod, Mount: mount})
		}
	}
	slices.SortStableFunc(uses, func(a, b VolumeUse) int { return ComparePods(a.Pod.PodRef, b.Pod.PodRef) })
	return slices.CompactFunc(uses, func(a, b VolumeUse) bool { return a.Pod == b.Pod })
}

// OnlyInline reports whether there are uses, and the pods' own specs define them all.
func OnlyInline(uses []VolumeUse) bool {
	return len(uses) > 0 && !slices.ContainsFunc(uses, func(use VolumeUse) bool { return !IsInline(use.Pod, use.Mount.Name) })
}
