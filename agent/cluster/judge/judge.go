// Package judge makes the answers of kubectl sleuth out of what gather has read. It does no I/O, and has no clock.
//
// A pod's cause comes from the agent or from its rules. This package adds only what
// no single node can see, under the catalogue's reasons. The reports' field names are
// those of the commands' JSON, in which no list is null.
package judge

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// Judge needs nothing but what the commands in its steps must say.
type Judge struct {
	// KubectlFlags choose the cluster, so that a pasted command goes to the same one.
	KubectlFlags []string
}

func newReport(basis cluster.Basis, findings []api.Finding) Report {
	report := Report{Findings: append([]api.Finding{}, findings...), Time: utc(basis.Now), Unseen: append([]string{}, basis.Unseen...)}
	minor := serverMinor(basis)
	for i := range report.Findings {
		f := &report.Findings[i]
		f.SafeSteps, f.RiskySteps = diagnose.StepsFor(f.SafeSteps, minor), diagnose.StepsFor(f.RiskySteps, minor)
	}
	return report
}

// serverMinor is 0 if the version is not known.
func serverMinor(basis cluster.Basis) int {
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

// stateOf also gives the time at which the state began, if that is known.
func stateOf(node cluster.Object[corev1.Node]) (NodeState, time.Time) {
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
	nodeState, _ := stateOf(cluster.Object[corev1.Node]{Value: node, Known: true})
	return nodeState == Ready
}

// which is a clause to follow a node's name. It is empty unless the node is down.
func which(s NodeState) string {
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

func nameOf(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }
