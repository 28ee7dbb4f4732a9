package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// rbdHarm is one image's part in a finding.
type rbdHarm struct {
	// image is how a message names it.
	image    string
	since    time.Time
	evidence string
	pods     []AffectedPod
	volumes  []string
	// inlineKey is empty unless a pod's own spec defines the volume. It then tells that volume from others.
	inlineKey string
	// unseen says that it may be an inline volume, for all that the agent has seen.
	unseen bool
}

// unseenKey tells apart the findings about devices of unseen origin.
const unseenKey = "of unseen origin"

// lastInlineRBD is the last apiserver that can have a kubelet with the in-tree plugin, which went in 1.31. ceph-csi has no inline volumes.
const lastInlineRBD = 33

// originOf takes a device for a claim's once it cannot be a tenant's own.
func (v *view) originOf(device facts.RBDDevice) facts.RBDOrigin {
	if device.Use.Origin != facts.OriginUnseen {
		return device.Use.Origin
	}
	// A tenant can break only a Ceph cluster of its own.
	sharesCluster := func(other facts.RBDDevice) bool {
		return other.Use.Origin == facts.FromClaim && other.Cluster == device.Cluster
	}
	if v.Node.ServerMinor > lastInlineRBD || slices.ContainsFunc(v.RBD.Devices, sharesCluster) ||
		slices.ContainsFunc(v.Storage.Volumes, func(volume facts.BoundVolume) bool { return namesImage(volume.ID, device) }) {
		return facts.FromClaim
	}
	return facts.OriginUnseen
}

// usesOfImage adds, to the pods that have the device mounted, those that wait for it to be.
func (v *view) usesOfImage(device facts.RBDDevice) []volumeUse {
	uses := v.usesOf(device.Stack()...)
	for _, pod := range v.waiting {
		if name := pod.volumeOn(v, device); name != "" {
			uses = append(uses, volumeUse{pod: pod.Pod, mount: facts.VolumeMount{Name: name}})
		}
	}
	return uses
}

// volumeOn names the PersistentVolume that the pod lacks, if that is known to be the device's image.
func (p *waitingPod) volumeOn(v *view, device facts.RBDDevice) string {
	for _, volume := range p.bound(v) {
		if namesImage(volume.ID, device) {
			return volume.Name
		}
	}
	return ""
}

// deviceHarm tells each pod that uses the device what tell makes of its volume and the image.
func (v *view) deviceHarm(device facts.RBDDevice, uses []volumeUse, since time.Time, evidence string, tell func(volume, image string) string) rbdHarm {
	harm := rbdHarm{image: nameDevice(device, ""), since: since, evidence: evidence, volumes: lastVolume(device)}
	for _, use := range uses {
		harm.volumes = append(harm.volumes, use.mount.Name)
		harm.pods = append(harm.pods, AffectedPod{PodRef: use.pod.PodRef, Summary: tell(use.mount.Name, harm.image), Evidence: evidence})
	}
	if len(uses) > 0 {
		harm.image = nameDevice(device, uses[0].mount.Name)
	}
	switch origin := v.originOf(device); {
	case onlyInline(uses), len(uses) == 0 && origin == facts.FromPodSpec:
		harm.inlineKey = device.Spec()
	case len(uses) == 0 && origin == facts.OriginUnseen:
		harm.unseen = true
	}
	return harm
}

// lastVolume is empty if the agent has not seen the device mounted for one.
func lastVolume(device facts.RBDDevice) []string {
	if device.Use.Volume == "" {
		return nil
	}
	return []string{device.Use.Volume}
}

func (h rbdHarm) key() string {
	if h.unseen {
		return unseenKey
	}
	return h.inlineKey
}

func nameDevice(device facts.RBDDevice, volume string) string {
	if volume == "" {
		return fmt.Sprintf("%s (/dev/%s)", device.Spec(), device.Name)
	}
	return fmt.Sprintf("%s (/dev/%s, volume %s)", device.Spec(), device.Name, volume)
}

// gatherRBD gives one finding for all of the harms, since they share a cause, but one to each inline
// volume, as its tenant chose the cluster. The summary is given "image X" or "images X and Y".
func gatherRBD(harms []rbdHarm, subject, next string, summary func(images string) string) []Finding {
	var keys []string
	for _, harm := range harms {
		keys = append(keys, harm.key())
	}
	var findings []Finding
	for _, key := range sortedSet(keys) {
		finding := Finding{Subject: subject + key, Next: next, EventsOnly: key == unseenKey}
		if key != "" && key != unseenKey {
			finding.Owner = OwnerWorkload
		}
		var images []string
		for _, harm := range harms {
			if harm.key() != key {
				continue
			}
			if finding.Since.IsZero() || harm.since.Before(finding.Since) {
				finding.Since, finding.Evidence = harm.since, harm.evidence
			}
			images, finding.Pods = append(images, harm.image), append(finding.Pods, harm.pods...)
			finding.Volumes = append(finding.Volumes, harm.volumes...)
		}
		images, finding.Pods = sortedSet(images), eachPodOnce(finding.Pods)
		finding.Summary = summary(agree(len(images), "image ", "images ") + list(images))
		if len(finding.Pods) > 0 {
			finding.Summary += fmt.Sprintf(" That blocks %s.", namePods(finding.Pods))
		}
		findings = append(findings, finding)
	}
	return findings
}

func sortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

func eachPodOnce(pods []AffectedPod) []AffectedPod {
	slices.SortStableFunc(pods, func(a, b AffectedPod) int { return comparePods(a.PodRef, b.PodRef) })
	return slices.CompactFunc(pods, func(a, b AffectedPod) bool { return a.PodRef == b.PodRef })
}

// isRBDDriver knows the in-tree plugin, and ceph-csi under the prefixes that Rook and others give it.
func isRBDDriver(driver string) bool { return strings.Contains(driver, "rbd") }
