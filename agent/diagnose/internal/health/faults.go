package health

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
)

// fault is what is wrong with one mounted volume, or with the volumes on one filesystem.
type fault struct {
	// subject is shared by the faults that are likely to have one cause.
	subject string
	since   time.Time
	uses    []rule.VolumeUse
	// where is the device or the server. It may be empty.
	where    string
	evidence string
	// next, then and command are as in rule.Finding.
	next, then, command string
	kind                rule.VolumeKind
	// wording is optional, and replaces the reason's predicate.
	wording predicate
	// guess replaces the predicate if the fault is not certain. Such a fault raises no condition by itself.
	guess predicate
	// dormant says that the fault does not show at present, but has not been seen to end.
	dormant bool
}

// predicate ends a sentence about one volume, or about several.
type predicate struct{ one, many string }

// faultGroup collects the faults of one finding.
type faultGroup struct {
	rule.Finding
	wording predicate
	// used and unused name the volumes that its pods have, and those that no pod does.
	used, unused []string
	whyUnused    string
}

// findingsOf returns one finding for each subject, and one for each pod with a faulty inline volume. one and many are the predicate.
// A fault that is younger than minAge is not added to an older one's finding.
func findingsOf(v *rule.View, faults []fault, minAge time.Duration, one, many string) []rule.Finding {
	slices.SortStableFunc(faults, func(a, b fault) int { return a.since.Compare(b.since) })
	var groups []*faultGroup
	for _, a := range faults {
		for _, use := range a.uses {
			first := rule.Finding{Subject: a.subject, Since: a.since, Evidence: a.evidence, Next: a.next, Then: a.then, Command: a.command, Kind: a.kind, EventsOnly: true, Tentative: true}
			if use.Pod.HasInlineVolume(use.Mount.Name) {
				first.Subject, first.Owner = use.Pod.UID, rule.OwnerWorkload
			}
			i := slices.IndexFunc(groups, func(s *faultGroup) bool { return s.Subject == first.Subject })
			if i < 0 {
				i, groups = len(groups), append(groups, &faultGroup{Finding: first, wording: a.guess})
			} else if a.since.After(groups[i].Since) && v.Now.Sub(a.since) < minAge {
				continue
			}
			groups[i].add(a, use, v.IsHarmed(use), cmp.Or(a.wording, predicate{one, many}))
		}
	}
	var findings []rule.Finding
	for _, s := range groups {
		findings = append(findings, s.finding())
	}
	return findings
}

func (s *faultGroup) add(a fault, use rule.VolumeUse, harmed bool, wording predicate) {
	if a.guess == (predicate{}) {
		s.wording, s.EventsOnly = wording, s.EventsOnly && use.MayBeInline()
	}
	s.Tentative, s.Volumes = s.Tentative && a.dormant, append(s.Volumes, use.Mount.Name)
	volume := use.Mount.Name
	if a.where != "" {
		volume += " (" + a.where + ")"
	}
	if !harmed {
		s.unused, s.whyUnused = append(s.unused, volume), use.WithoutPod()
		return
	}
	s.used = append(s.used, volume)
	s.Pods = append(s.Pods, rule.AffectedPod{
		PodRef: use.Pod.PodRef, Volumes: []string{use.Mount.Name}, Summary: fmt.Sprintf("this pod's volume %s %s.", volume, cmp.Or(a.guess, wording).one), Evidence: a.evidence,
	})
}

func (s *faultGroup) finding() rule.Finding {
	s.Pods = rule.EachPodOnce(s.Pods)
	used := rule.SortedSet(s.used)
	unused := slices.DeleteFunc(rule.SortedSet(s.unused), func(name string) bool { return slices.Contains(used, name) })
	if len(used) == 0 {
		s.Summary = fmt.Sprintf("%s, %s, %s.", nameVolumes(unused), s.whyUnused, rule.Plural(len(unused), s.wording.one, s.wording.many))
		return s.Finding
	}
	state := rule.Plural(len(used), s.wording.one, s.wording.many)
	s.Summary = fmt.Sprintf("%s of %s %s.", nameVolumes(used), rule.NamePods(s.Pods), state)
	if s.Brief.Cause = fmt.Sprintf("volume %s %s.", used[0], state); len(used) > 1 {
		s.Brief.Cause = fmt.Sprintf("volumes %s and %d more %s.", used[0], len(used)-1, state)
	}
	if len(unused) > 0 {
		s.Elaborate(fmt.Sprintf("The same goes for %s, %s.", nameVolumes(unused), s.whyUnused))
	}
	return s.Finding
}

func nameVolumes(names []string) string {
	return rule.Plural(len(names), "volume ", "volumes ") + rule.List(names)
}

const remount = "snapshot the volume, and stop every pod that uses it so that it is mounted afresh."

func kernelLog(device string) string { return "journalctl -k | " + rule.Shell("grep", device) }

func findFirstError(device string) string {
	return "find the first error (" + kernelLog(device) + ") and mend its cause."
}
