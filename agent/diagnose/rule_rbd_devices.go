package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// writersOf returns the devices that can write to the image of device, itself included.
func (v *view) writersOf(device facts.RBDDevice) []facts.RBDDevice {
	var writers []facts.RBDDevice
	for i := range v.RBD.Devices {
		if other := &v.RBD.Devices[i]; other.Image == device.Image && !other.ReadOnly && other.Cluster == device.Cluster &&
			other.ImageID == device.ImageID && other.Pool == device.Pool && other.Namespace == device.Namespace {
			writers = append(writers, *other)
		}
	}
	return writers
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
			finding.Volumes = append(finding.Volumes, use.mount.Name)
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
