package rbd

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// usesOutOfTable returns the pods that have a device whose mount the kubelet has lost.
func usesOutOfTable(v *rule.View, devices ...facts.DeviceNumber) []rule.VolumeUse {
	var uses []rule.VolumeUse
	for _, remnant := range v.VolumeHealth.Remnants {
		if pod := v.PodByDirUID[remnant.PodDirUID]; pod != nil && slices.Contains(devices, remnant.Device) {
			uses = append(uses, rule.VolumeUse{Pod: pod, Mount: remnant.VolumeMount})
		}
	}
	return uses
}

// imageFault is one image's part in a finding.
type imageFault struct {
	// image is how a message names it.
	image    string
	since    time.Time
	evidence string
	pods     []rule.AffectedPod
	volumes  []string
	// inlineKey identifies an inline volume. It is empty for any other.
	inlineKey string
	// unseen says that the agent has not seen whether the volume is inline.
	unseen bool
}

// lastInlineRBD is the last apiserver version whose kubelets can have inline rbd volumes. The in-tree plugin was removed
// in 1.31, and ceph-csi has none.
const lastInlineRBD = 33

// originOf returns the device's origin. If that was not seen, it is FromClaim wherever an inline volume can be ruled out.
func originOf(v *rule.View, device facts.RBDDevice) facts.RBDOrigin {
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

// usesOfImage returns the pods that have the device mounted, and those that wait for its mount.
func usesOfImage(v *rule.View, device facts.RBDDevice) []rule.VolumeUse {
	uses := v.UsesOf(device.Stack()...)
	for _, pod := range v.Waiting {
		if name := volumeOn(pod, v, device); name != "" {
			uses = append(uses, rule.VolumeUse{Pod: pod.Pod, Mount: facts.VolumeMount{Name: name}})
		}
	}
	return uses
}

// volumeOn names the PersistentVolume that the pod lacks, if that is known to be the device's image.
func volumeOn(p *rule.WaitingPod, v *rule.View, device facts.RBDDevice) string {
	for _, volume := range p.Bound(v) {
		if namesImage(volume.ID, device) {
			return volume.Name
		}
	}
	return ""
}

// deviceFault makes the fault of a mapped image. summary gives the text for each pod that uses it.
func deviceFault(v *rule.View, device facts.RBDDevice, uses []rule.VolumeUse, since time.Time, evidence string, summary func(volume, image string) string) imageFault {
	fault := imageFault{image: nameDevice(device, ""), since: since, evidence: evidence, volumes: lastVolume(device)}
	for _, use := range uses {
		fault.volumes = append(fault.volumes, use.Mount.Name)
		fault.pods = append(fault.pods, rule.AffectedPod{PodRef: use.Pod.PodRef, Volumes: []string{use.Mount.Name}, Summary: summary(use.Mount.Name, fault.image), Evidence: evidence})
	}
	if len(uses) > 0 {
		fault.image = nameDevice(device, uses[0].Mount.Name)
	}
	switch origin := originOf(v, device); {
	case rule.OnlyInline(uses), len(uses) == 0 && origin == facts.FromPodSpec:
		fault.inlineKey = device.Spec()
	case len(uses) == 0 && origin == facts.OriginUnseen:
		fault.unseen = true
	}
	return fault
}

// lastVolume returns the volume for which the device was last mounted, if the agent saw that.
func lastVolume(device facts.RBDDevice) []string {
	if device.Use.Volume == "" {
		return nil
	}
	return []string{device.Use.Volume}
}

func (h imageFault) key() string {
	if h.unseen {
		return rule.UnseenKey
	}
	return h.inlineKey
}

func nameDevice(device facts.RBDDevice, volume string) string {
	if volume == "" {
		return fmt.Sprintf("%s (/dev/%s)", device.Spec(), device.Name)
	}
	return fmt.Sprintf("%s (/dev/%s, volume %s)", device.Spec(), device.Name, volume)
}

// groupFaults returns one finding for all the faults, since they share a cause. Each inline volume gets its own, because
// its tenant chose the Ceph cluster. summary is passed "image X" or "images X and Y".
func groupFaults(faults []imageFault, subject string, next advice, summary func(images string) string) []rule.Finding {
	var keys []string
	for _, fault := range faults {
		keys = append(keys, fault.key())
	}
	var findings []rule.Finding
	for _, key := range rule.SortedSet(keys) {
		finding := rule.Finding{Subject: subject + key, Next: next.next, Then: next.then, Command: next.command, EventsOnly: key == rule.UnseenKey}
		if key != "" && key != rule.UnseenKey {
			finding.Owner = rule.OwnerWorkload
		}
		var images []string
		for _, fault := range faults {
			if fault.key() != key {
				continue
			}
			if finding.Since.IsZero() || fault.since.Before(finding.Since) {
				finding.Since, finding.Evidence = fault.since, fault.evidence
			}
			images, finding.Pods = append(images, fault.image), append(finding.Pods, fault.pods...)
			finding.Volumes = append(finding.Volumes, fault.volumes...)
		}
		images, finding.Pods = rule.SortedSet(images), rule.EachPodOnce(finding.Pods)
		finding.Summary = summary(rule.Plural(len(images), "image ", "images ") + rule.List(images))
		if len(images) > 1 {
			finding.Brief.Cause = summary(fmt.Sprintf("images %s and %d more", images[0], len(images)-1))
		}
		if len(finding.Pods) > 0 {
			finding.Elaborate(fmt.Sprintf("That blocks %s.", rule.NamePods(finding.Pods)))
		}
		findings = append(findings, finding)
	}
	return findings
}

// isRBDDriver knows the in-tree plugin, and ceph-csi under the prefixes that Rook and others give it.
func isRBDDriver(driver string) bool { return strings.Contains(driver, "rbd") }

// provisionedImage matches the names that ceph-csi, the in-tree plugin and the external provisioner give.
var provisionedImage = regexp.MustCompile(`^(?:csi-vol|kubernetes-dynamic-pvc)-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// volumeID is empty unless a pod waits for the PersistentVolume, and it has been read.
func volumeID(v *rule.View, name string) string {
	for _, volume := range v.Storage.Volumes {
		if volume.Name == name {
			return volume.ID
		}
	}
	return ""
}

// namesImage reports whether a PersistentVolume's id, POOL/IMAGE or a ceph-csi handle, can mean the device's image.
func namesImage(id string, device facts.RBDDevice) bool {
	const uuidLength = 36
	return id == device.Image || strings.HasSuffix(id, "/"+device.Image) ||
		(len(id) > uuidLength && strings.HasSuffix(device.Image, id[len(id)-uuidLength:]))
}

func isOfRBD(e *rule.LoggedError) bool { return isRBDDriver(e.Signal.Driver) }

// monitorsLink ties together the kernel's lines about Ceph's monitors in a saved log.
const monitorsLink = "monitors"

// advice has the fields of that name in rule.Finding.
type advice struct{ next, then, command string }
