package diagnose

import (
	"cmp"
	"slices"
	"time"
)

// Reason names a cause. It is the reason of Events and of Node conditions.
type Reason string

// Condition is the type of a Node condition.
type Condition string

// Owner is who can end a problem.
type Owner string

// The owners.
const (
	OwnerNode         Owner = "node"
	OwnerNetwork      Owner = "network"
	OwnerControlPlane Owner = "control plane"
	OwnerStorage      Owner = "storage"
	// OwnerWorkload gives Events on pods, and nothing on the Node.
	OwnerWorkload Owner = "workload"
)

// Entry is all there is to know about a reason.
type Entry struct {
	Reason Reason
	// Condition is empty for a reason that gives only Events.
	Condition Condition
	Owner     Owner
	// EventAfter and ConditionAfter are how long the harm must have lasted.
	EventAfter, ConditionAfter time.Duration
	// AfterBoot is how long the node must have been up for the condition.
	AfterBoot time.Duration
	// HiddenBy lists the earlier entries whose pods this reason leaves alone.
	HiddenBy []Reason
	// Fallback makes every earlier entry hide this one.
	Fallback bool
	// Off is set only in a Rulebook.
	Off bool

	Meaning   string
	ClearedBy string
	// SafeSteps are the runbook's. A finding's Next is those of them that apply, with the real names, and so takes their place.
	SafeSteps []string
	// FurtherSteps are those that no Next says, and that follow one. The catalogue adds them to SafeSteps.
	FurtherSteps []string
	// RiskySteps each say what they can cost.
	RiskySteps []string

	// needs are the probes without which the rule cannot judge.
	needs []need
	// rule need not fill in Reason or Owner, nor apply EventAfter.
	rule func(*view) []Finding

	// These delay the condition of a Final finding. Only a Rulebook sets them.
	finalAfter, finalAfterBoot time.Duration
}

// Catalogue returns every reason, root causes before their symptoms.
func Catalogue() []Entry { return slices.Clone(catalogue) }

// Lookup returns a reason's entry.
func Lookup(reason Reason) (Entry, bool) {
	if i := Rank(reason); i >= 0 {
		return catalogue[i], true
	}
	return Entry{}, false
}

// Rank is a reason's place in the Catalogue, or -1.
func Rank(reason Reason) int {
	return slices.IndexFunc(catalogue, func(entry Entry) bool { return entry.Reason == reason })
}

// CompareReasons orders root causes first, and last the reasons that the Catalogue lacks.
func CompareReasons(a, b Reason) int { return cmp.Compare(uint(Rank(a)), uint(Rank(b))) }

// Conditions returns the condition types that some reason can raise.
func Conditions() []Condition {
	var conditions []Condition
	for _, entry := range catalogue {
		if entry.Condition != "" && !slices.Contains(conditions, entry.Condition) {
			conditions = append(conditions, entry.Condition)
		}
	}
	return conditions
}
