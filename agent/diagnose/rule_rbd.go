package diagnose

import (
	"fmt"
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// rbdIOStalled gives one finding for all devices, since they hang on the same cluster or network.
func rbdIOStalled(v *view) []Finding {
	const next = "run ceph health detail, then check this node's network to the OSDs. I/O resumes by itself; a forced unmap or a reboot loses writes."
	var findings []Finding
	shared := Finding{Next: next}
	var images []string
	for _, device := range v.RBD.Devices {
		if device.StillSince.IsZero() {
			continue
		}
		uses := v.usesOf(append([]facts.DeviceNumber{device.Device}, device.Holders...)...)
		image := fmt.Sprintf("%s (/dev/%s)", device.Spec(), device.Name)
		var pods []AffectedPod
		for _, use := range uses {
			pods = append(pods, AffectedPod{
				PodRef:  use.pod.PodRef,
				Summary: fmt.Sprintf("I/O to this pod's volume %s hangs: Ceph completes no request to image %s.", use.mount.Name, image),
			})
		}
		if onlyInline(uses) {
			findings = append(findings, Finding{
				Subject: device.Spec(), Owner: OwnerWorkload, Since: device.StillSince, Next: next, Pods: pods,
				Summary: fmt.Sprintf("Ceph completes no I/O to image %s, an inline volume of %s.", image, namePods(pods)),
			})
			continue
		}
		if len(uses) > 0 {
			image = fmt.Sprintf("%s (/dev/%s, volume %s)", device.Spec(), device.Name, uses[0].mount.Name)
		}
		images, shared.Pods = append(images, image), append(shared.Pods, pods...)
		shared.Since = earliest(shared.Since, device.StillSince)
	}
	if len(images) == 0 {
		return findings
	}

	slices.SortStableFunc(shared.Pods, func(a, b AffectedPod) int { return comparePods(a.PodRef, b.PodRef) })
	shared.Pods = slices.CompactFunc(shared.Pods, func(a, b AffectedPod) bool { return a.PodRef == b.PodRef })
	shared.Summary = fmt.Sprintf("Ceph completes none of the I/O in flight to %s %s.", agree(len(images), "image", "images"), list(images))
	if len(shared.Pods) > 0 {
		shared.Summary += fmt.Sprintf(" That blocks %s.", namePods(shared.Pods))
	}
	return append(findings, shared)
}
