package judge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
)

// Fleet groups the nodes by cause. The node that has had a cause the longest speaks for it.
func (j Judge) Fleet(view cluster.Fleet) FleetReport {
	report := FleetReport{Nodes: len(view.Nodes), Causes: []Cause{}, NotReady: []string{}, NoAgent: []Gap{}, Stale: []Gap{}, Blind: []Gap{}, Unverified: []Gap{}}
	events, agents := map[string][]corev1.Event{}, map[string]*corev1.Pod{}
	for _, event := range view.Events {
		events[event.InvolvedObject.Name] = append(events[event.InvolvedObject.Name], event)
	}
	for i, pod := range view.Agents.Items {
		if other := agents[pod.Spec.NodeName]; other == nil || isDown(other) {
			agents[pod.Spec.NodeName] = &view.Agents.Items[i]
		}
	}

	byReason := map[diagnose.Reason][]api.Finding{}
	for _, node := range slices.SortedFunc(slices.Values(view.Nodes), func(a, b corev1.Node) int { return cmp.Compare(a.Name, b.Name) }) {
		if !isReady(&node) {
			report.NotReady = append(report.NotReady, node.Name)
		}
		reports, sees := noteGap(&report, &node, agents[node.Name], view)
		var findings []api.Finding
		var quotes []string
		if reports {
			findings, quotes = toldOn(&node, events[node.Name], view.Now)
		}
		if len(quotes) > 0 {
			report.Unverified = append(report.Unverified, Gap{Node: node.Name, Detail: words.Some(quotes, 3)})
		}
		findings = withChurn(findings, node.Name, view.Unwatched[node.Name], view.Now)
		for _, f := range findings {
			byReason[f.Reason] = append(byReason[f.Reason], f)
		}
		if len(findings)+len(quotes) == 0 && sees && isReady(&node) {
			report.Healthy++
		}
	}

	var findings []api.Finding
	for _, reason := range slices.SortedFunc(maps.Keys(byReason), func(a, b diagnose.Reason) int { return cmp.Or(diagnose.CompareReasons(a, b), cmp.Compare(a, b)) }) {
		cause := Cause{Reason: reason}
		for _, f := range byReason[reason] {
			cause.Nodes = append(cause.Nodes, f.Node)
		}
		f := slices.MinFunc(byReason[reason], func(a, b api.Finding) int { return a.Since.Compare(b.Since) })
		f.Message, f.SafeSteps = fmt.Sprintf("On %s, %s", f.Node, f.Message), append(f.SafeSteps, j.describeNode(f.Node))
		if f.SafeSteps = spellOut(f.SafeSteps, diagnose.StepFindHolder, step("List what is stuck", j.kubectl("sleuth", "volume"))); len(cause.Nodes) > 1 {
			f.Node = ""
		}
		findings, report.Causes = append(findings, f), append(report.Causes, cause)
	}
	report.Report = newReport(view.Basis, findings)
	return report
}

// isDown reports whether the kubelet says that an agent's container does not run.
func isDown(agent *corev1.Pod) bool {
	return slices.ContainsFunc(agent.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running == nil })
}

// noteGap goes by the heartbeat, since an agent may also run as a process of its host. pod is nil if there is none.
func noteGap(r *FleetReport, node *corev1.Node, pod *corev1.Pod, view cluster.Fleet) (reports, sees bool) {
	aboutPod := "the agents' pods could not be read"
	if pod != nil {
		aboutPod = "its agent's pod is " + podState(pod)
	} else if view.Agents.Known {
		aboutPod = "it has no agent's pod"
	}
	conditions, heartbeat := agentConditions(node)
	switch unknown := slices.IndexFunc(conditions, func(c corev1.NodeCondition) bool { return c.Status == corev1.ConditionUnknown }); {
	case heartbeat.IsZero():
		r.NoAgent = append(r.NoAgent, Gap{Node: node.Name, Detail: aboutPod})
	case view.Now.Sub(heartbeat) > staleHeartbeat:
		r.Stale = append(r.Stale, Gap{Node: node.Name, Detail: lastWord(conditions, heartbeat, view.Now) + "; " + aboutPod})
	case pod != nil && isDown(pod):
		r.Blind = append(r.Blind, Gap{Node: node.Name, Detail: lastWord(conditions, heartbeat, view.Now) + "; " + aboutPod})
		return true, false
	case unknown >= 0:
		r.Blind = append(r.Blind, Gap{Node: node.Name, Detail: string(conditions[unknown].Type) + ": " + conditions[unknown].Message})
		return true, false
	default:
		return true, true
	}
	return false, false
}

func lastWord(conditions []corev1.NodeCondition, heartbeat, now time.Time) string {
	text := "last heard " + words.Age(heartbeat, now) + " ago"
	if i := slices.IndexFunc(conditions, func(c corev1.NodeCondition) bool { return c.Status == corev1.ConditionTrue }); i >= 0 {
		text += ", with " + conditions[i].Reason
	}
	return text
}
