// Package diagnose says where the pods on a node are stuck, and why.
//
// It is the one engine of the agent and the commands: pure functions of a snapshot and a time. Each reason is a file
// in the package for its subject, under internal. Package internal/rule defines a reason, and has what the rules share.
package diagnose

import (
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/apiserver"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/auth"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/custom"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/hold"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/mount"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rbd"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/resources"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/runtime"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/saved"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/unmount"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// The types that callers need. Their fields and methods are documented where they are defined.
type (
	// Reason names a cause.
	Reason = rule.Reason
	// Condition is the type of a Node condition.
	Condition = rule.Condition
	// Owner is who can end a problem.
	Owner = rule.Owner
	// Stage is one step in the life of a pod.
	Stage = rule.Stage
	// Position is the stage at which a pod is, and since when.
	Position = rule.Position
	// Entry defines a reason.
	Entry = rule.Entry
	// Finding is one cause of harm.
	Finding = rule.Finding
	// AffectedPod is a pod that suffers from a Finding.
	AffectedPod = rule.AffectedPod
	// Step is one thing for the operator to do.
	Step = rule.Step
	// Risk is what a Step can cost.
	Risk = rule.Risk
	// LogRule is a user's own reason.
	LogRule = custom.LogRule
	// Inquiry is the facts that show whether a node still has a volume.
	Inquiry = hold.Inquiry
)

// The condition types.
const (
	APIServerProblem     = rule.APIServerProblem
	KubeletAuthProblem   = rule.KubeletAuthProblem
	KubeletHealthProblem = rule.KubeletHealthProblem
	PodLifecycleProblem  = rule.PodLifecycleProblem
	PodNetworkProblem    = rule.PodNetworkProblem
	PodRuntimeProblem    = rule.PodRuntimeProblem
	RBDProblem           = rule.RBDProblem
	VolumeAttachProblem  = rule.VolumeAttachProblem
	VolumeHealthProblem  = rule.VolumeHealthProblem
	VolumeMountProblem   = rule.VolumeMountProblem
)

// The owners.
const (
	OwnerNode         = rule.OwnerNode
	OwnerNetwork      = rule.OwnerNetwork
	OwnerControlPlane = rule.OwnerControlPlane
	OwnerStorage      = rule.OwnerStorage
	OwnerWorkload     = rule.OwnerWorkload
	OwnerUnknown      = rule.OwnerUnknown
)

// NextStep is the ID of a finding's own first step.
const NextStep = rule.NextStep

// MaxMessage is the length, in characters, of the longest message in a condition or an Event.
const MaxMessage = rule.MaxMessage

// Cut shortens text to that many characters, and marks the cut.
func Cut(text string, most int) string { return rule.Cut(text, most) }

// Catalogue returns every reason, root causes before their symptoms.
func Catalogue() []Entry { return Rulebook{}.Entries() }

// Lookup returns a reason's entry.
func Lookup(reason Reason) (Entry, bool) { return rule.Lookup(reason) }

// Texts gives the safe steps and the risky ones, each in one line. Neither list is nil.
func Texts(steps []Step) (safe, risky []string) { return rule.Texts(steps) }

// CompareLogged orders the findings of any number of saved logs: root causes first, and last those that are over.
func CompareLogged(a, b Finding) int { return saved.Compare(a, b) }

// JudgeConnect classifies one connect as the rules do, and returns how long it took.
func JudgeConnect(c facts.Connect) (hung, rejected bool, took time.Duration) {
	return apiserver.JudgeConnect(c)
}

// Fate is what became of a connection's packets.
type Fate = apiserver.Fate

// These judge and word what is seen of packets as the rules do.
var (
	FateOf            = apiserver.FateOf
	DropAdvice        = apiserver.DropAdvice
	DescribeSizeLimit = apiserver.DescribeSizeLimit
)

// These tell the probes when to gather the facts that cost too much to gather all the time.
var (
	RefusedObject      = auth.RefusedObject
	IsMismatchReported = runtime.IsMismatchReported
	RuntimeChecks      = runtime.WantedChecks
	ResourceChecks     = resources.WantedChecks
	BusyDevices        = mount.BusyDevices
	LeakTargets        = rbd.LeakTargets
	StuckTargets       = unmount.StuckTargets
)
