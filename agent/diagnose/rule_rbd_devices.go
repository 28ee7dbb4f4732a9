package diagnose

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// writersOf returns the devices that can write to the image of device, itself included.
func (v *view) writersOf(device facts.RBDDevice) []facts.RBDDevice {
	return slices.DeleteFunc(slices.Clone(v.RBD.Devices), func(other facts.RBDDevice) bool {
		return other.ReadOnly || other.Cluster != device.Cluster || other.ImageID != device.ImageID ||
			other.Pool != device.Pool || other.Namespace != device.Namespace || other.Image != device.Image
	})
}

// usesOfTwins is empty unless the image has two writable devices, and a pod may write to it.
func (v *view) usesOfTwins(twins []facts.RBDDevice) []volumeUse {
	if len(twins) < 2 {
		return nil
	}
	var numbers []facts.DeviceNumber
	for _, twin := range twins {
		numbers = append(numbers, twin.Stack()...)
	}
	return slices.DeleteFunc(v.usesOf(numbers...), func(use volumeUse) bool { return use.mount.ReadOnly })
}

func rbdMappedTwice(v *view) []Finding {
	var findings []Finding
	for _, device := range v.RBD.Devices {
		twins := v.writersOf(device)
		uses := v.usesOfTwins(twins)
		if len(uses) == 0 || twins[0].Name != device.Name {
			continue
		}
		var paths []string
		var appeared []time.Time
		for _, twin := range twins {
			paths, appeared = append(paths, "/dev/"+twin.Name), append(appeared, twin.Appeared)
		}
		slices.SortFunc(appeared, time.Time.Compare)
		mapped := fmt.Sprintf("is mapped for writing as %s. Writes through more than one corrupt it.", list(paths))
		finding := Finding{
			Subject: device.Cluster + "/" + device.Spec(),
			Since:   appeared[1],
			Next:    "see which device is in use (lsblk, findmnt), and rbd unmap the other. If both are, stop the pods and snapshot the image first.",
		}
		for _, use := range uses {
			finding.Pods = append(finding.Pods, AffectedPod{
				PodRef:  use.pod.PodRef,
				Summary: fmt.Sprintf("the image %s of this pod's volume %s %s", device.Spec(), use.mount.Name, mapped),
			})
			// One inline volume is enough to have made the second map.
			if isInline(use.pod, use.mount.Name) {
				finding.Owner = OwnerWorkload
			}
		}
		finding.Summary = fmt.Sprintf("the image %s (volume %s) of %s %s", device.Spec(), uses[0].mount.Name, namePods(finding.Pods), mapped)
		findings = append(findings, finding)
	}
	return findings
}

func rbdDeviceLeaked(v *view) []Finding {
	var findings []Finding
	for _, device := range v.RBD.Devices {
		since, unused := v.unusedSince(device)
		if !unused {
			continue
		}
		finding := Finding{
			Subject:   device.Name + " " + device.Spec(),
			Since:     since,
			Tentative: v.kubeletMayWant(device),
			Summary: fmt.Sprintf("the image %s stays mapped although no pod here uses it, which can keep its pod from starting on another node.",
				nameDevice(device, device.Use.Volume)),
			Next: fmt.Sprintf("run rbd unmap /dev/%s on the node, without force: it refuses if the device is open.", device.Name),
		}
		switch {
		case device.Use.Filesystem:
			finding.Next = fmt.Sprintf("its filesystem lives on in another mount namespace or an open file: find it (grep -l %s /proc/*/mountinfo) and end that, then run rbd unmap.", device.Name)
		case len(device.Holders) > 0:
			finding.Next = fmt.Sprintf("close the device-mapper device on it (lsblk /dev/%s), then run rbd unmap /dev/%[1]s.", device.Name)
		}
		findings = append(findings, finding)
	}
	return findings
}

// provisionedImage matches the names that ceph-csi, the in-tree plugin and the external provisioner give.
var provisionedImage = regexp.MustCompile(`^(?:csi-vol|kubernetes-dynamic-pvc)-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// unusedSince passes over what may be someone else's. A device that the agent never saw
// the kubelet use must have a provisioner's name, and show no sign of any other use.
func (v *view) unusedSince(device facts.RBDDevice) (time.Time, bool) {
	use, pod := device.Use, v.podByDirUID[device.Use.PodDirUID]
	mounted := slices.ContainsFunc(v.Mounts.Volumes, func(mount facts.VolumeMount) bool { return slices.Contains(device.Stack(), mount.Device) })
	switch {
	case mounted, use.UnmountedSince.IsZero(), !device.StillSince.IsZero(), len(v.usesOfTwins(v.writersOf(device))) > 0:
		return time.Time{}, false
	case pod != nil && pod.Stage == facts.PodStarted: // Its containers keep a volume that the host has lost.
		return time.Time{}, false
	case use.ByKubelet:
		return latest(use.UnmountedSince, use.UnwrittenSince), true
	default:
		return latest(use.UnmountedSince, use.IdleSince),
			provisionedImage.MatchString(device.Image) && !device.ReadOnly && !use.Filesystem && len(device.Holders) == 0
	}
}

// kubeletMayWant reports whether the kubelet may yet mount the device, or is still trying to unmap it.
func (v *view) kubeletMayWant(device facts.RBDDevice) bool {
	mayBe := func(volume string) bool {
		if id := v.volumeID(volume); id != "" {
			return namesImage(id, device)
		}
		return device.Use.Volume == "" || device.Use.Volume == volume
	}
	// A failure stays live for a while after its pod has gone, which leaves the kubelet time to unmap.
	if slices.ContainsFunc(v.Log.Series, func(s facts.Series) bool {
		return (s.Kind == facts.MountFailed || s.Kind == facts.UnmountFailed) && isRBDDriver(s.Driver) && v.isLive(s) && mayBe(s.Volume)
	}) {
		return true
	}
	return slices.ContainsFunc(v.waiting, func(pod *waitingPod) bool {
		if !pod.needsVolumes {
			return false
		}
		unread := len(slices.DeleteFunc(slices.Clone(pod.Volumes), func(volume facts.Volume) bool { return volume.Claim == "" }))
		for _, volume := range v.Storage.Volumes {
			if volume.PodUID == pod.UID {
				if unread--; namesImage(volume.ID, device) {
					return true
				}
			}
		}
		return unread > 0 && v.now.Sub(pod.since) < facts.VolumeWait
	})
}
