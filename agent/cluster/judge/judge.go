// Package judge makes the answers of kubectl sleuth out of what gather has read. It does no I/O, and has no clock.
//
// A pod's cause comes from the agent or from its rules. This package adds only what
// no single node can see, under the catalogue's reasons. The reports' field names are
// those of the commands' JSON, in which no list is null.
package judge

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster/gather"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// Judge needs nothing but what the commands in its steps must say.
type Judge struct {
	// KubectlFlags choose the cluster, so that a pasted command goes to the same one.
	KubectlFlags []string
}

// Report is what every answer has.
type Report struct {
	// Findings has the root causes first.
	Findings []api.Finding `json:"findings"`
	// Time is by the apiserver's clock.
	Time time.Time `json:"time"`
	// Unseen has a sentence for each thing that could not be looked at.
	Unseen []string `json:"unseen"`
}

func newReport(basis gather.Basis, findings []api.Finding) Report {
	report := Report{Findings: append([]api.Finding{}, findings...), Time: utc(basis.Now), Unseen: append([]string{}, basis.Unseen...)}
	minor := serverMinor(basis)
	for i := range report.Findings {
		f := &report.Findings[i]
		f.SafeSteps, f.RiskySteps = diagnose.StepsFor(f.SafeSteps, minor), diagnose.StepsFor(f.RiskySteps, minor)
	}
	return report
}

// serverMinor is 0 if the version is not known.
func serverMinor(basis gather.Basis) int {
	if basis.Version == nil {
		return 0
	}
	return int(basis.Version.Minor())
}

func sortFindings(findings []api.Finding) {
	slices.SortStableFunc(findings, func(a, b api.Finding) int { return diagnose.CompareReasons(a.Reason, b.Reason) })
}

// newFinding has the catalogue's owner and steps.
func newFinding(reason diagnose.Reason, node string, since time.Time, message string) api.Finding {
	entry, _ := diagnose.Lookup(reason)
	return api.NewFinding(diagnose.Finding{Reason: reason, Owner: entry.Owner, Since: since, Summary: message}, node)
}

// NodeState is how a node stands with the control plane.
type NodeState string

// The states of a node.
const (
	Ready    NodeState = "Ready"
	NotReady NodeState = "NotReady"
	Deleted  NodeState = "deleted"
	NotSeen  NodeState = "not seen"
)

// stateOf also gives the time at which the state began, if that is known.
func stateOf(node gather.Object[corev1.Node]) (NodeState, time.Time) {
	switch {
	case node.Missing():
		return Deleted, time.Time{}
	case node.Value == nil:
		return NotSeen, time.Time{}
	}
	for _, condition := range node.Value.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
			return Ready, utc(condition.LastTransitionTime.Time)
		} else if condition.Type == corev1.NodeReady {
			return NotReady, utc(condition.LastTransitionTime.Time)
		}
	}
	return NotReady, utc(node.Value.CreationTimestamp.Time)
}

func isReady(node *corev1.Node) bool {
	nodeState, _ := stateOf(gather.Object[corev1.Node]{Value: node, Known: true})
	return nodeState == Ready
}

// IsDown reports whether the node is known to be NotReady or deleted.
func (s NodeState) IsDown() bool { return s == NotReady || s == Deleted }

// which is a clause to follow a node's name. It is empty unless the node is down.
func (s NodeState) which() string {
	switch s {
	case NotReady:
		return ", which is NotReady"
	case Deleted:
		return ", whose Node has been deleted"
	default:
		return ""
	}
}

func utc(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Age is as kubectl prints it.
func Age(since, now time.Time) string { return duration.HumanDuration(max(now.Sub(since), 0)) }

// Some gives "a, b, c and 2 more" for a limit of three.
func Some(names []string, limit int) string {
	if more := len(names) - limit; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:limit], ", "), more)
	}
	return strings.Join(names, ", ")
}

// Count gives "1 node" or "2 nodes".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func nameOf(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }
