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
	// inlineKey is empty unless a pod's own spec defines the volume. It then tells that volume from others.
	inlineKey string
}

// deviceHarm tells each pod that uses the device what tell makes of its volume and the image.
func deviceHarm(device facts.RBDDevice, uses []volumeUse, since time.Time, evidence string, tell func(volume, image string) string) rbdHarm {
	harm := rbdHarm{image: nameDevice(device, ""), since: since, evidence: evidence}
	for _, use := range uses {
		harm.pods = append(harm.pods, AffectedPod{PodRef: use.pod.PodRef, Summary: tell(use.mount.Name, harm.image), Evidence: evidence})
	}
	if len(uses) > 0 {
		harm.image = nameDevice(device, uses[0].mount.Name)
	}
	if onlyInline(uses) {
		harm.inlineKey = device.Spec()
	}
	return harm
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
		keys = append(keys, harm.inlineKey)
	}
	var findings []Finding
	for _, key := range sortedSet(keys) {
		finding := Finding{Subject: subject + key, Next: next}
		if key != "" {
			finding.Owner = OwnerWorkload
		}
		var images []string
		for _, harm := range harms {
			if harm.inlineKey != key {
				continue
			}
			if finding.Since.IsZero() || harm.since.Before(finding.Since) {
				finding.Since, finding.Evidence = harm.since, harm.evidence
			}
			images, finding.Pods = append(images, harm.image), append(finding.Pods, harm.pods...)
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
