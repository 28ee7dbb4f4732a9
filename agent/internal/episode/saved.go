package episode

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Saved is an episode whose Events are not all written, as the history's file keeps it. Its JSON is part of that file's format.
type Saved struct {
	Finding   savedFinding `json:"finding"`
	Since     time.Time    `json:"since"`
	Announced time.Time    `json:"announced,omitzero"`
	Seen      time.Time    `json:"seen,omitzero"`
	// Ended is zero if it was still going on.
	Ended      time.Time    `json:"ended,omitzero"`
	EndUnseen  bool         `json:"endUnseen,omitempty"`
	Superseded bool         `json:"superseded,omitempty"`
	Earlier    savedRepeats `json:"earlier,omitzero"`
	// Warnings are those that were written and have had no Resolved, with the Node's first.
	Warnings []savedWarning `json:"warnings,omitempty"`
}

// savedFinding has what it takes to word the finding's first Warning, which is on the Node or else on its first pod.
type savedFinding struct {
	savedText
	Reason     diagnose.Reason `json:"reason"`
	Subject    string          `json:"subject,omitempty"`
	Owner      diagnose.Owner  `json:"owner,omitempty"`
	EventsOnly bool            `json:"eventsOnly,omitempty"`
	Command    string          `json:"command,omitempty"`
	Objects    []api.Object    `json:"objects,omitempty"`
	Pods       []savedPod      `json:"pods,omitempty"`
}

type savedText struct {
	Summary    string         `json:"summary,omitempty"`
	Cause      string         `json:"cause,omitempty"`
	Verdict    string         `json:"verdict,omitempty"`
	QuoteError bool           `json:"quoteError,omitempty"`
	Evidence   string         `json:"evidence,omitempty"`
	Next       string         `json:"next,omitempty"`
	Then       string         `json:"then,omitempty"`
	Stage      diagnose.Stage `json:"stage,omitempty"`
	Volumes    []string       `json:"volumes,omitempty"`
}

type savedPod struct {
	savedTarget
	savedText
}

type savedTarget struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid"`
}

type savedWarning struct {
	Pod   savedTarget      `json:"pod,omitzero"`
	Since time.Time        `json:"since"`
	At    time.Time        `json:"at"`
	Data  api.EventFinding `json:"data"`
}

type savedRepeats struct {
	Count     int32     `json:"count"`
	Since     time.Time `json:"since"`
	Announced time.Time `json:"announced"`
	Until     time.Time `json:"until"`
}

// Save returns the episodes that still need an Event, with those that have Events on the Node first. It shares nothing that later changes.
func (t *Tracker) Save() []Saved {
	var ofNode, ofPods []Saved
	for _, e := range slices.Concat(t.episodes, t.held) {
		switch {
		case e.phase == tentative, e.phase == ended && len(e.closingEvents()) == 0:
		case e.finding.PodsOnly():
			ofPods = append(ofPods, e.save())
		default:
			ofNode = append(ofNode, e.save())
		}
	}
	return append(ofNode, ofPods...)
}

// WithoutPodWarnings returns a smaller Saved, which gives only the first object its Resolved.
func (s Saved) WithoutPodWarnings() Saved {
	s.Warnings = s.Warnings[:min(len(s.Warnings), 1)]
	return s
}

func (e *Episode) save() Saved {
	f := e.history.finding
	if f.Reason == "" || e.finding.PodsOnly() {
		f = e.finding
	}
	s := Saved{
		Finding: saveFinding(f), Since: e.since, Announced: e.announcedAt, Seen: e.seen, EndUnseen: e.endUnseen,
		Earlier: savedRepeats{e.earlier.count, e.earlier.since, e.earlier.announcedAt, e.earlier.until},
	}
	if targets := e.targets(); e.phase == ended {
		s.Ended, s.Superseded = e.absent, len(targets) > 0 && e.closed[targets[0]]
	}
	warnings := maps.Clone(e.warnings)
	addMissing(warnings, e.warnedBefore)
	for _, target := range slices.SortedFunc(maps.Keys(warnings), compareTargets) {
		if last := warnings[target]; !e.closed[target] {
			s.Warnings = append(s.Warnings, savedWarning{Pod: savedTarget(target), Since: last.Since, At: last.At, Data: last.Data})
		}
	}
	return s
}

func compareTargets(a, b Target) int {
	return cmp.Or(facts.PodRef(a).Compare(facts.PodRef(b)), cmp.Compare(a.UID, b.UID))
}

func saveFinding(f diagnose.Finding) savedFinding {
	s := savedFinding{
		savedText: saveText(diagnose.AffectedPod{Summary: f.Summary, Brief: f.Brief, Evidence: f.Evidence, Next: f.Next, Then: f.Then, Stage: f.Stage, Volumes: f.Volumes}),
		Reason:    f.Reason, Subject: f.Subject, Owner: f.Owner, EventsOnly: f.EventsOnly, Command: f.Command,
	}
	for _, object := range f.Objects {
		s.Objects = append(s.Objects, api.Object(object))
	}
	for i, pod := range f.Pods {
		text := savedText{Stage: pod.Stage}
		if i == 0 {
			text = saveText(pod)
		}
		s.Pods = append(s.Pods, savedPod{savedTarget(pod.PodRef), text})
	}
	return s
}

func saveText(of diagnose.AffectedPod) savedText {
	return savedText{
		Summary: of.Summary, Cause: of.Brief.Cause, Verdict: of.Brief.Verdict, QuoteError: of.Brief.QuoteError,
		Evidence: of.Evidence, Next: of.Next, Then: of.Then, Stage: of.Stage, Volumes: of.Volumes,
	}
}

func (s savedText) of(target savedTarget) diagnose.AffectedPod {
	pod := diagnose.AffectedPod{PodRef: facts.PodRef(target), Summary: s.Summary, Evidence: s.Evidence, Next: s.Next, Then: s.Then, Stage: s.Stage, Volumes: s.Volumes}
	pod.Brief.Cause, pod.Brief.Verdict, pod.Brief.QuoteError = s.Cause, s.Verdict, s.QuoteError
	return pod
}

func (s savedFinding) finding(nodeName string, since time.Time) diagnose.Finding {
	f := diagnose.Finding{
		Reason: s.Reason, Subject: s.Subject, Owner: s.Owner, EventsOnly: s.EventsOnly, Command: s.Command, Since: since,
		Summary: s.Summary, Brief: s.of(savedTarget{}).Brief, Evidence: s.Evidence, Next: s.Next, Then: s.Then, Stage: s.Stage, Volumes: s.Volumes,
	}
	f.ReportedBy(nodeName)
	for _, object := range s.Objects {
		f.Objects = append(f.Objects, facts.Object(object))
	}
	for _, pod := range s.Pods {
		f.Pods = append(f.Pods, pod.of(pod.savedTarget))
	}
	return f
}

func (s Saved) episode(nodeName string) *Episode {
	e := newEpisode()
	e.phase, e.origin, e.restored = announced, inherited, true
	e.finding, e.since, e.announcedAt, e.seen = s.Finding.finding(nodeName, s.Since), s.Since, s.Announced, s.Seen
	e.history.finding, e.earlier = e.finding, repeats{s.Earlier.Count, s.Earlier.Since, s.Earlier.Announced, s.Earlier.Until}
	e.notePods(s.Announced)
	if !s.Ended.IsZero() {
		e.phase, e.absent, e.endUnseen = ended, s.Ended, s.EndUnseen
	}
	if targets := e.targets(); s.Superseded && len(targets) > 0 {
		e.closed[targets[0]] = true
	}
	for _, warning := range s.Warnings {
		e.warnings[Target(warning.Pod)] = Record{Text: Text{Data: warning.Data}, Since: warning.Since, At: warning.At}
	}
	return e
}

func addMissing(to, from map[Target]Record) {
	for target, record := range from {
		if _, known := to[target]; !known {
			to[target] = record
		}
	}
}
