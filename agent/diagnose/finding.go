package diagnose

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Finding is one cause of harm on a node.
type Finding struct {
	Reason Reason
	// Subject tells apart the findings of one reason, such as by device. It
	// stays the same while the harm lasts, and across restarts of the agent.
	Subject string
	// Owner is the catalogue's, unless only a workload's own spec is at fault.
	Owner Owner
	// Since is when the harm began, as far as the facts show.
	Since time.Time
	// Tentative marks harm that is too young, or whose evidence is too thin or
	// too old, to be announced. It keeps an announced finding from ending, and
	// it hides what it would explain.
	Tentative bool
	// Young marks a finding that is Tentative only because the catalogue's EventAfter has not passed. Diagnose sets it.
	Young bool
	// EventsOnly marks harm that never earns the reason's condition, and hides nothing. Such a finding has a Subject of its own.
	EventsOnly bool
	// Final marks evidence so sure that the condition need not wait for the catalogue's delays.
	Final bool
	// Vague marks a finding that cannot name its culprit just now. Its words replace none that are already in an Event.
	Vague bool
	// Summary completes the sentence "Since TIME, ...". It holds nothing that changes as time passes.
	Summary string
	// Evidence is a quote from the kubelet or the kernel. It may be empty.
	Evidence string
	// Next is the first safe step.
	Next string
	Pods []AffectedPod
	// Volumes names those that are harmed, as facts.VolumeMount does. It may leave out those that its pods wait for.
	Volumes []string

	// entry is nil unless a Rulebook made the finding.
	entry *Entry
}

// Entry is that of the finding's reason, as the Rulebook that made it has it.
func (f Finding) Entry() Entry {
	if f.entry != nil {
		return *f.entry
	}
	entry, _ := Lookup(f.Reason)
	return entry
}

// SafeSteps gives each step once, starting with Next.
func (f Finding) SafeSteps() []string {
	if f.Next == "" {
		return slices.Clone(f.Entry().SafeSteps)
	}
	return append([]string{f.Next}, f.Entry().FurtherSteps...)
}

// RiskySteps leaves out StepFence, as no node can see whether another's machine still runs.
func (f Finding) RiskySteps() []string {
	return slices.DeleteFunc(slices.Clone(f.Entry().RiskySteps), func(step string) bool { return step == StepFence })
}

// AffectedPod is a pod that suffers from a Finding.
type AffectedPod struct {
	facts.PodRef
	// Summary and Evidence stand in for the finding's in an Event on this pod,
	// whose readers may have no business with the other pods.
	Summary, Evidence string
	// Next is empty if the finding's suits every pod.
	Next string
}

// Message tells the whole finding, as having begun at since.
func (f Finding) Message(since time.Time) string {
	return message(since, f.Summary, f.Evidence, f.Next)
}

// PodMessage tells one pod's part of the finding.
func (f Finding) PodMessage(pod AffectedPod, since time.Time) string {
	return message(since, pod.Summary, pod.Evidence, cmp.Or(pod.Next, f.Next))
}

func message(since time.Time, summary, evidence, next string) string {
	text := "Since " + stamp(since) + ", " + summary + " Next: " + next
	if evidence != "" {
		text += " Evidence: " + evidence
	}
	return text
}

// RaisesCondition reports whether the finding, having lasted from since, has earned its Node condition at now.
func (f Finding) RaisesCondition(since, booted, now time.Time) bool {
	entry := f.Entry()
	after, afterBoot := entry.ConditionAfter, entry.AfterBoot
	if f.Final {
		after, afterBoot = entry.finalAfter, entry.finalAfterBoot
	}
	return !f.Tentative && f.Condition() != "" && max(now.Sub(since), 0) >= after && now.Sub(booted) >= afterBoot
}

// Condition is the one that the finding can raise. It is empty if it gives only Events.
func (f Finding) Condition() Condition {
	if f.EventsOnly || f.Owner == OwnerWorkload {
		return ""
	}
	return f.Entry().Condition
}

// IsAbout reports whether the finding names a volume, by any of its names, as a trouble of the pod.
// With no UID, any mention counts.
func (f Finding) IsAbout(podUID string, names ...string) bool {
	text := f.Summary
	if podUID != "" {
		i := slices.IndexFunc(f.Pods, func(pod AffectedPod) bool { return pod.UID == podUID })
		if i < 0 {
			return false
		}
		text = f.Pods[i].Summary
	}
	return slices.ContainsFunc(strings.Fields(text), func(word string) bool {
		word = strings.Trim(word, "(),.:;")
		return word != "" && slices.Contains(names, word)
	})
}
