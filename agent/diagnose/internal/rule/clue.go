package rule

import (
	"cmp"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Saved says how a reason shows in a saved log, where how long an error lasts must stand in for the node's state.
type Saved struct {
	// Claims, Causes, Kinds and Kernel select the reason's runs of errors. A run goes to the first reason that lists its
	// cause, unless that is a Fallback; else to the first that Claims it; else by its cause, its kind or its kernel's kind.
	Claims func(facts.Run) bool
	Causes []facts.Cause
	Kinds  []facts.SignalKind
	Kernel []facts.KernelKind
	// Says completes "Since TIME, ...", without a full stop.
	Says string

	// Read, if set, adjusts the clue that the engine has made of one run.
	Read func(*Clue)
	// Weigh, if set, may change which of the reason's own clues are Proven. It is given all of the log's clues too.
	Weigh func(log facts.SavedLog, own, all []*Clue)
	// Explains, if set, reports whether this cause can explain a clue that it hides, although the two share no pod or device.
	Explains func(*Clue) bool
}

// A Clue is a run of one error in a saved log, with the reason that it points to.
type Clue struct {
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
	// Says is the finding's first sentence. Aside and Next may be empty.
	Says, Aside, Next string
	// Thing is the volume, device or address that the clue is about, and Noun says which of those.
	Noun, Thing string

	// Lasted is how long the harm is known to have gone on. Patience is how long such errors go on in a healthy cluster.
	Lasted, Patience time.Duration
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
	// Proven says that the clue shows harm.
	Proven bool

	// HiddenBy are the reasons that can explain it, and Links what it can have in common with their clues.
	HiddenBy []Reason
	Links    []string
	// FollowsNode says that a fault of the whole node, such as its path to the apiserver or its runtime, can cause it.
	FollowsNode bool
}

// IsSure reports whether the clue needs no other to show harm.
func (c *Clue) IsSure() bool { return c.Final || c.Lasted >= c.Patience }

// ProofByItself is a Saved.Read for an error that a healthy node never logs.
func ProofByItself(c *Clue) { c.Final = !c.Ended }

// FollowsNodeFault is a Saved.Explains for a cause that holds up pods which its own lines do not name.
func FollowsNodeFault(c *Clue) bool { return c.FollowsNode }

// NameHungTask is a Saved.Read for the kernel's report of a hung task. Only a device's own threads have its name.
func NameHungTask(c *Clue) {
	if !strings.Contains(c.Signal.Error, "/"+c.Kernel.Subject) {
		c.Noun = "driver"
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
	first *Clue
}

// Add takes a clue that starts no earlier than the last.
func (t *Timeline) Add(c *Clue) {
	span := c.Span
	if c.LoggedOnce {
		span.Last = cmp.Or(c.EndedAt, c.Last.Add(time.Hour))
	}
	if n := len(t.periods); n > 0 && Overlap(t.periods[n-1].Span, span, c.Signal.Kind.MaxQuiet()) {
		t.periods[n-1].Add(span)
	} else {
		t.periods = append(t.periods, period{span, c})
	}
}

// Find returns the first clue of the first period that matches, or nil.
func (t Timeline) Find(matches func(facts.Span) bool) *Clue {
	for _, p := range t.periods {
		if matches(p.Span) {
			return p.first
		}
	}
	return nil
}

// IsNear reports whether the clue falls in one of the periods, or within seconds of it.
func (t Timeline) IsNear(c *Clue) bool {
	return t.Find(func(s facts.Span) bool { return Overlap(c.Span, s, RaceSpan) }) != nil
}
