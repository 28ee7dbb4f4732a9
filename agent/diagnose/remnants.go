package diagnose

import (
	"cmp"
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// A volume's trouble does not end with its pod, nor with its line in the mount table. It ends when nothing is left of the volume.

// withoutPod is a clause for a volume that harms no pod in the list.
func (u volumeUse) withoutPod() string {
	if u.pod.UID == "" && u.mount.GivesVolume() {
		return "which is mounted for a pod that the agent has not seen"
	}
	return "which no pod uses but this node still has"
}

// mountsOf is usesOf, but with each of a pod's volumes on the device, or only the named one, and with their remnants.
// The pod of a use may have gone, or be the zero Pod.
func (v *view) mountsOf(device facts.DeviceNumber, name string) []volumeUse {
	var uses []volumeUse
	add := func(pod *facts.Pod, mount facts.VolumeMount) {
		if mount.Device == device && mount.Name == cmp.Or(name, mount.Name) && !v.explained[pod.UID] {
			uses = append(uses, volumeUse{pod: pod, mount: mount})
		}
	}
	for _, mount := range v.Mounts.Volumes {
		if pod := v.podByDirUID[mount.PodDirUID]; pod != nil && mount.GivesVolume() {
			add(pod, mount)
		}
	}
	for i := range v.VolumeHealth.Remnants {
		remnant := &v.VolumeHealth.Remnants[i]
		if !slices.Contains(v.Pods.Awaited, remnant.PodDirUID) { // Its pod is worth the wait.
			add(cmp.Or(v.podByDirUID[remnant.PodDirUID], &remnant.Pod), remnant.VolumeMount)
		}
	}
	return uses
}

// isHarmed reports whether the use's pod is there to suffer. One that is being deleted cannot go until the volume is unmounted.
func (v *view) isHarmed(use volumeUse) bool {
	return v.podByDirUID[use.pod.DirUID] != nil && (use.pod.Stage != facts.PodFinished || !use.pod.DeleteBy.IsZero())
}

// mayBeInline is true of a volume whose pod was never seen, unless only a claim gives such a mount.
func (u volumeUse) mayBeInline() bool {
	return u.pod.UID == "" && !u.mount.IsOfClaim() && u.mount.Plugin != "kubernetes.io/local-volume"
}

// lastUsers returns the UIDs of the pods that had a finding's volumes, so that it explains what they left behind.
func (v *view) lastUsers(finding Finding) []string {
	var uids []string
	for _, remnant := range v.VolumeHealth.Remnants {
		// The name of an inline volume is any tenant's to choose.
		if remnant.Pod.UID != "" && finding.Owner != OwnerWorkload && slices.Contains(finding.Volumes, remnant.Name) {
			uids = append(uids, remnant.Pod.UID)
		}
	}
	return uids
}

// usesOutOfTable returns the pods that have a device whose mount the kubelet has lost.
func (v *view) usesOutOfTable(devices ...facts.DeviceNumber) []volumeUse {
	var uses []volumeUse
	for _, remnant := range v.VolumeHealth.Remnants {
		if pod := v.podByDirUID[remnant.PodDirUID]; pod != nil && slices.Contains(devices, remnant.Device) {
			uses = append(uses, volumeUse{pod: pod, mount: remnant.VolumeMount})
		}
	}
	return uses
}
