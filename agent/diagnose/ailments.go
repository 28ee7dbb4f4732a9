package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func needVolumeHealth(s *facts.Snapshot) facts.Health { return s.VolumeHealth.Health }
func needMountCalls(s *facts.Snapshot) facts.Health   { return s.VolumeHealth.Calls }

// ailment is what is wrong with one mounted volume, or with the volumes on one filesystem.
type ailment struct {
	// subject is shared by the ailments that are likely to have one cause.
	subject string
	since   time.Time
	uses    []volumeUse
	// where is the device or the server. It may be empty.
	where          string
	evidence, next string
	// instead replaces the predicate in what its own pods are told. It may be empty.
	instead string
}

// tell gives one finding for each subject, and one for each pod whose own spec defines its volume.
// Each sentence is the volumes followed by the predicate. An ailment younger than ripe adds nothing to older ones.
func (v *view) tell(ailments []ailment, ripe time.Duration, one, many string) []Finding {
	slices.SortStableFunc(ailments, func(a, b ailment) int { return a.since.Compare(b.since) })
	var findings []Finding
	volumes := map[string][]string{}
	for _, a := range ailments {
		for _, use := range a.uses {
			// One that is being deleted cannot go until the volume is unmounted.
			if use.pod.Stage == facts.PodFinished && use.pod.DeleteBy.IsZero() {
				continue
			}
			first := Finding{Subject: a.subject, Since: a.since, Evidence: a.evidence, Next: a.next}
			if isInline(use.pod, use.mount.Name) {
				first.Subject, first.Owner = use.pod.UID, OwnerWorkload
			}
			i := slices.IndexFunc(findings, func(f Finding) bool { return f.Subject == first.Subject })
			if i < 0 {
				i, findings = len(findings), append(findings, first)
			} else if v.now.Sub(a.since) < ripe {
				continue
			}
			volume := use.mount.Name
			if a.where != "" {
				volume += " (" + a.where + ")"
			}
			volumes[first.Subject] = append(volumes[first.Subject], volume)
			findings[i].Pods = append(findings[i].Pods, AffectedPod{
				PodRef: use.pod.PodRef, Summary: fmt.Sprintf("this pod's volume %s %s.", volume, cmp.Or(a.instead, one)), Evidence: a.evidence,
			})
		}
	}
	for i := range findings {
		f := &findings[i]
		slices.SortStableFunc(f.Pods, func(a, b AffectedPod) int { return comparePods(a.PodRef, b.PodRef) })
		f.Pods = slices.CompactFunc(f.Pods, func(a, b AffectedPod) bool { return a.PodRef == b.PodRef })
		names := slices.Compact(slices.Sorted(slices.Values(volumes[f.Subject])))
		f.Summary = fmt.Sprintf("%s %s of %s %s.", agree(len(names), "volume", "volumes"), list(names), namePods(f.Pods), agree(len(names), one, many))
	}
	return findings
}

// mountsOf is usesOf, but with each of a pod's volumes on the device, or only the named one.
func (v *view) mountsOf(device facts.DeviceNumber, name string) []volumeUse {
	var uses []volumeUse
	for _, mount := range v.Mounts.Volumes {
		if mount.Device != device || !mount.GivesVolume() || mount.Name != cmp.Or(name, mount.Name) {
			continue
		}
		if pod := v.podByDirUID[mount.PodDirUID]; pod != nil && !v.explained[pod.UID] {
			uses = append(uses, volumeUse{pod: pod, mount: mount})
		}
	}
	return uses
}
