package rule

import (
	"regexp"
	"slices"
	"strings"
)

// A Step is one thing for the operator to do or, if it has a Risk, to think twice about.
type Step struct {
	// ID is unique within a reason, and stays the same when the text changes.
	ID string
	// Text is whole sentences. Where a Command follows, it has no full stop at the end.
	Text string
	// Command is ready to paste, once any word in capitals is replaced.
	Command string
	Risk    Risk
	// Versions limits the step to some Kubernetes versions. Text must name them too, since the cluster's version may be unknown.
	Versions Versions
	// AfterNext marks a safe step that a finding's Next does not cover, and that therefore follows it.
	AfterNext bool
	// Stopping marks a step that is only for a pod which is being deleted.
	Stopping bool
	// For limits the step to some kinds of volume. A finding whose Kind is not known still gets it.
	For VolumeKind
	// RunbookOnly marks a step that no finding gets, since no node can see whether it is called for.
	RunbookOnly bool
}

// NextStep is the ID of the step that holds a finding's Next. Its Text already includes its Command.
const NextStep = "next"

// Risk is what a step can cost. It is empty for a safe step.
type Risk string

// The risks.
const (
	// RiskDisruption stops pods or adds load, or does so to no purpose.
	RiskDisruption Risk = "disruption"
	RiskDataLoss   Risk = "data loss"
	RiskSecurity   Risk = "security"
)

// String gives the step with its command, in one line.
func (s Step) String() string {
	if s.Command == "" || s.ID == NextStep {
		return s.Text
	}
	return s.Text + ": `" + s.Command + "`"
}

// FollowingNext returns the step with AfterNext set.
func (s Step) FollowingNext() Step {
	s.AfterNext = true
	return s
}

// Texts gives the safe steps and the risky ones, each in one line. Neither list is nil.
func Texts(steps []Step) (safe, risky []string) {
	safe, risky = []string{}, []string{}
	for _, step := range steps {
		if step.Risk == "" {
			safe = append(safe, step.String())
		} else {
			risky = append(risky, step.String())
		}
	}
	return safe, risky
}

// Versions is a range of the apiserver's minor versions, with both ends. An end that is 0 is open.
type Versions struct{ First, Last int }

// KubeletSkew is how many minor versions a kubelet before 1.25 may be older than its apiserver.
const KubeletSkew = 2

// Exactly returns the range of one minor version. For 0, which is an unknown version, it returns the range of all.
func Exactly(minor int) Versions { return Versions{minor, minor} }

// Overlaps reports whether some version is in both ranges.
func (v Versions) Overlaps(other Versions) bool {
	return (v.Last == 0 || other.First <= v.Last) && (other.Last == 0 || v.First <= other.Last)
}

var needsNoQuotes = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// Shell joins words into a shell command. It quotes them as needed, since some come from fields that a tenant or a driver wrote.
func Shell(words ...string) string {
	quoted := slices.Clone(words)
	for i, word := range quoted {
		if !needsNoQuotes.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
