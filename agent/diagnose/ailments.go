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
	// guess replaces the predicate of an ailment that is not sure, and so earns no condition by itself.
	guess predicate
	// dormant says that it shows no more, but has not been seen to end.
	dormant bool
}

// predicate is what is said of one volume, and of several.
type predicate struct{ one, many string }

// story is a finding while its ailments are gathered.
type story struct {
	Finding
	says predicate
	// used and unused name the volumes that its pods have, and those that no pod does.
	used, unused []string
	whyUnused    string
}

// tell gives one finding for each subject, and one for each pod whose own spec defines its volume.
// Each sentence is the volumes followed by the predicate. An ailment younger than ripe adds nothing to older ones.
func (v *view) tell(ailments []ailment, ripe time.Duration, one, many string) []Finding {
	slices.SortStableFunc(ailments, func(a, b ailment) int { return a.since.Compare(b.since) })
	var stories []*story
	for _, a := range ailments {
		for _, use := range a.uses {
			first := Finding{Subject: a.subject, Since: a.since, Evidence: a.evidence, Next: a.next, EventsOnly: true, Tentative: true}
			if isInline(use.pod, use.mount.Name) {
				first.Subject, first.Owner = use.pod.UID, OwnerWorkload
			}
			i := slices.IndexFunc(stories, func(s *story) bool { return s.Subject == first.Subject })
			if i < 0 {
				i, stories = len(stories), append(stories, &story{Finding: first, says: a.guess})
			} else if v.now.Sub(a.since) < ripe {
				continue
			}
			stories[i].add(a, use, v.isHarmed(use), predicate{one, many})
		}
	}
	var findings []Finding
	for _, s := range stories {
		findings = append(findings, s.finding())
	}
	return findings
}

func (s *story) add(a ailment, use volumeUse, harmed bool, says predicate) {
	if a.guess == (predicate{}) {
		s.says, s.EventsOnly = says, s.EventsOnly && use.mayBeInline()
	}
	s.Tentative, s.Volumes = s.Tentative && a.dormant, append(s.Volumes, use.mount.Name)
	volume := use.mount.Name
	if a.where != "" {
		volume += " (" + a.where + ")"
	}
	if !harmed {
		s.unused, s.whyUnused = append(s.unused, volume), use.withoutPod()
		return
	}
	s.used = append(s.used, volume)
	s.Pods = append(s.Pods, AffectedPod{
		PodRef: use.pod.PodRef, Summary: fmt.Sprintf("this pod's volume %s %s.", volume, cmp.Or(a.guess, says).one), Evidence: a.evidence,
	})
}

func (s *story) finding() Finding {
	s.Pods = eachPodOnce(s.Pods)
	used := sortedSet(s.used)
	unused := slices.DeleteFunc(sortedSet(s.unused), func(name string) bool { return slices.Contains(used, name) })
	if len(used) == 0 {
		s.Summary = fmt.Sprintf("%s, %s, %s.", nameVolumes(unused), s.whyUnused, agree(len(unused), s.says.one, s.says.many))
		return s.Finding
	}
	s.Summary = fmt.Sprintf("%s of %s %s.", nameVolumes(used), namePods(s.Pods), agree(len(used), s.says.one, s.says.many))
	if len(unused) > 0 {
		s.Summary += fmt.Sprintf(" The same goes for %s, %s.", nameVolumes(unused), s.whyUnused)
	}
	return s.Finding
}

func nameVolumes(names []string) string {
	return agree(len(names), "volume ", "volumes ") + list(names)
}
