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
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rbd"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/runtime"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/saved"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/unmount"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Reason and the other types that callers need are documented where they are defined.
type (
	Reason      = rule.Reason
	Condition   = rule.Condition
	Owner       = rule.Owner
	Stage       = rule.Stage
	Position    = rule.Position
	Entry       = rule.Entry
	Finding     = rule.Finding
	AffectedPod = rule.AffectedPod
	Step        = rule.Step
	Risk        = rule.Risk
	LogRule     = custom.LogRule
	Inquiry     = hold.Inquiry
)

// The condition types.
const (
	APIServerProblem    = rule.APIServerProblem
	KubeletAuthProblem  = rule.KubeletAuthProblem
	PodRuntimeProblem   = rule.PodRuntimeProblem
	RBDProblem          = rule.RBDProblem
	VolumeAttachProblem = rule.VolumeAttachProblem
	VolumeHealthProblem = rule.VolumeHealthProblem
	VolumeMountProblem  = rule.VolumeMountProblem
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

// These tell the probes when to gather the facts that cost too much to gather all the time.
var (
	RefusedObject      = auth.RefusedObject
	IsMismatchReported = runtime.IsMismatchReported
	RuntimeChecks      = runtime.WantedChecks
	LeakTargets        = rbd.LeakTargets
	StuckTargets       = unmount.StuckTargets
)
