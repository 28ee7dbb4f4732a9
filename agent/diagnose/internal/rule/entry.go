// Package rule defines a reason, and has what the rules of several subjects share.
package rule

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Reason names a cause. It is the reason of Events and of Node conditions.
type Reason string

// Condition is the type of a Node condition.
type Condition string

// The condition types.
const (
	APIServerProblem     Condition = "APIServerProblem"
	KubeletAuthProblem   Condition = "KubeletAuthProblem"
	KubeletHealthProblem Condition = "KubeletHealthProblem"
	NodeResourceProblem  Condition = "NodeResourceProblem"
	PodLifecycleProblem  Condition = "PodLifecycleProblem"
	PodNetworkProblem    Condition = "PodNetworkProblem"
	PodRuntimeProblem    Condition = "PodRuntimeProblem"
	RBDProblem           Condition = "RBDProblem"
	VolumeAttachProblem  Condition = "VolumeAttachProblem"
	VolumeHealthProblem  Condition = "VolumeHealthProblem"
	VolumeMountProblem   Condition = "VolumeMountProblem"
)

// Owner is who can end a problem.
type Owner string

// The owners. A finding of OwnerWorkload or OwnerUnknown gives Events on its pods, and nothing on the Node.
const (
	OwnerNode         Owner = "node"
	OwnerNetwork      Owner = "network"
	OwnerControlPlane Owner = "control plane"
	OwnerStorage      Owner = "storage"
	OwnerWorkload     Owner = "workload"
	OwnerUnknown      Owner = "unknown"
)

// The delays that most reasons use.
const (
	// PlainDelay is for evidence that says exactly what is wrong. It outlasts an object that is applied just after its pod,
	// and ends just before the kubelet's fifth attempt on a volume.
	PlainDelay = 7 * time.Second
	// EventDelay outlasts the restart of a daemon, and the failover of a controller.
	EventDelay = 20 * time.Second
	// SilentDelay is for a call that has neither returned nor failed. It is the longest that lets the Event come within 30 s.
	SilentDelay = 25 * time.Second
	// ConditionDelay outlasts a rollout of OSDs or of a CSI driver. Tools reboot nodes on conditions.
	ConditionDelay = 2 * time.Minute
	// BootDelay outlasts a node's start.
	BootDelay = 5 * time.Minute
)

// Entry defines a reason. It is all that the engine, the reporter and the runbook know of it.
type Entry struct {
	Reason Reason
	// Condition is empty for a reason that gives only Events.
	Condition Condition
	Owner     Owner
	// EventAfter and ConditionAfter are how long the harm must have lasted.
	EventAfter, ConditionAfter time.Duration
	// AfterBoot is how long the node must have been up for the condition.
	AfterBoot time.Duration

	// Stages are those at which the reason can hold up a pod, the usual one first.
	// The rule is not shown the pods that wait at any other.
	Stages []Stage
	// Breaks is the part of the chain from claim to mount that fails. It is empty for a reason that is not about a volume.
	Breaks VolumePart
	// Hides selects the later reasons that are this one's symptoms. Their rules are not shown the pods that it explains.
	Hides Symptoms
	// Independent marks a reason with evidence of its own. An earlier reason can hide it by name, but not by stage.
	Independent bool
	// Fallback marks a vague reason, which every earlier one hides.
	Fallback bool
	// NodeWide marks a cause that holds up every pod at its Stages, even one that its finding does not list.
	NodeWide bool
	// CutsOffKubelet marks a cause for which the kubelet's requests fail, whatever they ask for.
	CutsOffKubelet bool
	// StopsKubelet marks a cause for which the kubelet does nothing at all, so that its silence about other faults proves nothing.
	StopsKubelet bool
	// StopsAgent marks a cause that can end an agent within seconds. Its Final findings do not wait for the probes to warm up.
	StopsAgent bool
	// SureAfter is how long a new agent may need to confirm a tentative finding. Until then it leaves the condition as it is.
	SureAfter time.Duration

	// Meaning, ClearedBy and Steps are the runbook.
	Meaning, ClearedBy string
	Steps              []Step

	// Patterns are the wordings of the errors that point to the reason. An error that fits those of two reasons goes to the earlier.
	// The Rule finds them with View.Errors and View.PodError. A saved log needs only Saved.Summary beside them.
	Patterns []facts.ErrorPattern
	// Needs are the facts without which the rule cannot judge.
	Needs []Need
	// Rule must be pure. The engine fills in each finding's Reason, Owner and Stage, and applies EventAfter.
	Rule func(*View) []Finding
	// ClusterRule is optional. It runs beside Rule for kubectl sleuth, on View.Cluster, and has no Needs and no delay.
	ClusterRule func(*View) []Finding
	// Advise is optional. It adds what the cluster shows to a finding's Summary, Notes and Advice, whoever made the finding.
	Advise func(*facts.Cluster, *Finding)
	// Saved says how the reason shows in a saved log. It is zero if it does not.
	Saved Saved

	// The engine sets the rest.

	// HiddenBy lists the earlier reasons that hide this one.
	HiddenBy []Reason
	// Off says that the config file switches the reason off.
	Off bool
	// FinalAfter and FinalAfterBoot are the config file's delays for the condition of a Final finding.
	FinalAfter, FinalAfterBoot time.Duration
}

// Symptoms selects reasons by the stages that they blame, or by name.
type Symptoms struct {
	At      []Stage
	Reasons []Reason
}

func (e Entry) hides(later Entry) bool {
	return later.Fallback || slices.Contains(e.Hides.Reasons, later.Reason) || (!later.Independent && sharesStage(e.Hides.At, later.Stages))
}

var (
	catalogue []Entry
	ranks     = map[Reason]int{}
)

// Register sets the catalogue, with root causes before their symptoms. Package diagnose calls it once, as the program starts.
func Register(entries []Entry) {
	catalogue = entries
	for i := range entries {
		ranks[entries[i].Reason] = i
		for _, earlier := range entries[:i] {
			if earlier.hides(entries[i]) {
				entries[i].HiddenBy = append(entries[i].HiddenBy, earlier.Reason)
			}
		}
	}
}

// Catalogue returns every reason, root causes before their symptoms. The caller must not change it.
func Catalogue() []Entry { return catalogue }

// Rank is a reason's place in the Catalogue, or -1.
func Rank(reason Reason) int {
	if rank, ok := ranks[reason]; ok {
		return rank
	}
	return -1
}

// Lookup returns a reason's entry.
func Lookup(reason Reason) (Entry, bool) {
	if i := Rank(reason); i >= 0 {
		return catalogue[i], true
	}
	return Entry{}, false
}
