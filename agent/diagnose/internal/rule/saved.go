package rule

import (
	"cmp"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Saved says how a reason shows in a saved log, where how long an error lasts must stand in for the node's state.
type Saved struct {
	// Matches, Causes, Kinds and Kernel select the reason's runs of errors. A run goes to the first reason that lists its
	// cause, unless that is a Fallback; else to the first that Claims it; else by its cause, its kind or its kernel's kind.
	Matches func(facts.Run) bool
	Causes  []facts.Cause
	Kinds   []facts.SignalKind
	Kernel  []facts.KernelKind
	// Summary completes "Since TIME, ...", without a full stop.
	Summary string

	// Read, if set, adjusts the clue that the engine has made of one run.
	Read func(*LoggedError)
	// Confirm, if set, may change which of the reason's own clues are Proven. It is given all of the log's clues too.
	Confirm func(log facts.SavedLog, own, all []*LoggedError)
	// Explains, if set, reports whether this cause can explain a clue that it hides, although the two share no pod or device.
	Explains func(*LoggedError) bool
}

// A LoggedError is a run of one error in a saved log, with the reason that it points to.
type LoggedError struct {
	facts.Run
	// Reason may be emptied by Read, to drop the clue.
	Reason Reason
	// Pod is as complete as the log allows.
	Pod facts.PodRef

	// Subject is what the clues of one finding have in common.
	Subject string
	Owner   Owner
	// Stage is empty for the reason's usual one.
	Stage Stage
	// Summary is the finding's first sentence. Aside and Next may be empty.
	Summary, Note, Next string
	// Thing is the volume, device or address that the clue is about, and Noun says which of those.
	TargetKind, Target string

	// Lasted is how long the harm is known to have gone on. Patience is how long such errors go on in a healthy cluster.
	Lasted, Tolerance time.Duration
	// Final says that one such line is proof.
	Final bool
	// Routine says that healthy nodes log this so often that even an excerpt must show it lasting.
	Routine bool
	// Weak says that it proves nothing by itself, however long it lasts.
	Weak bool
	// EndsByItself says that, once it has ended, it counts only if it lasted for minutes.
	EndsByItself bool
	// LoggedOnce says that the harm goes on although the line is not repeated.
	LoggedOnce bool
	// Confirmed says that the clue shows harm.
	Confirmed bool

	// HiddenBy are the reasons that can explain it, and Links what it can have in common with their clues.
	HiddenBy []Reason
	Links    []string
	// FollowsNode says that a fault of the whole node, such as its path to the apiserver or its runtime, can cause it.
	FollowsNode bool
}

// IsSure reports whether the clue needs no other to show harm.
func (e *LoggedError) IsSure() bool { return e.Final || e.Lasted >= e.Tolerance }

// MarkFinal is a Saved.Read for an error that a healthy node never logs.
func MarkFinal(e *LoggedError) { e.Final = !e.Ended }

// FollowsNodeFault is a Saved.Explains for a cause that holds up pods which its own lines do not name.
func FollowsNodeFault(e *LoggedError) bool { return e.FollowsNode }

// NameHungTask is a Saved.Read for the kernel's report of a hung task. Only a device's own threads have its name.
func NameHungTask(e *LoggedError) {
	if !strings.Contains(e.Signal.Error, "/"+e.Kernel.Subject) {
		e.TargetKind = "driver"
	}
}

// A log of ExcerptLines that spans a minute shows whether an error lasted. Anything less is an excerpt, picked for what it says.
const ExcerptLines = 50

// IsExcerpt reports whether the kubelet's part of the log is too short to show whether an error lasted.
func IsExcerpt(log facts.SavedLog) bool {
	return log.Kubelet.Count < ExcerptLines || log.Kubelet.Length() < time.Minute
}

// Overlap reports whether two spans are within slack of each other. It is true of lines whose times cannot be compared.
func Overlap(a, b facts.Span, slack time.Duration) bool {
	return facts.IsDated(a.First) != facts.IsDated(b.First) || (a.First.Sub(b.Last) <= slack && b.First.Sub(a.Last) <= slack)
}

// A Timeline merges clues, in the order of their starts, into the periods in which they follow each other closely.
type Timeline struct{ periods []period }

type period struct {
	facts.Span
	first *LoggedError
}

// Add takes a clue that starts no earlier than the last.
func (t *Timeline) Add(e *LoggedError) {
	span := e.Span
	if e.LoggedOnce {
		span.Last = cmp.Or(e.EndedAt, e.Last.Add(time.Hour))
	}
	if n := len(t.periods); n > 0 && Overlap(t.periods[n-1].Span, span, e.Signal.Kind.MaxQuiet()) {
		t.periods[n-1].Add(span)
	} else {
		t.periods = append(t.periods, period{span, e})
	}
}

// Find returns the first clue of the first period that matches, or nil.
func (t Timeline) Find(matches func(facts.Span) bool) *LoggedError {
	for _, p := range t.periods {
		if matches(p.Span) {
			return p.first
		}
	}
	return nil
}

// IsNear reports whether the clue falls in one of the periods, or within seconds of it.
func (t Timeline) IsNear(e *LoggedError) bool {
	return t.Find(func(s facts.Span) bool { return Overlap(e.Span, s, RaceSpan) }) != nil
}
