package cluster

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Report groups the nodes by cause. The node that has had a cause the longest speaks for it.
func (view Fleet) Report() api.FleetReport {
	report := api.FleetReport{
		Nodes: len(view.Nodes), Causes: []api.Cause{}, NotReady: []string{}, NoAgent: []api.Gap{}, Stale: []api.Gap{}, Blind: []api.Gap{}, Unverified: []api.Gap{},
	}
	c := newFacts(facts.AllNodes, view.Basis, List[corev1.Node]{Items: view.Nodes, Known: true})
	for name, statuses := range view.Unwatched {
		addStatuses(c, name, statuses)
	}
	fromStatuses, _, _ := diagnoseCluster(&facts.Snapshot{Cluster: c})
	events, agents := byObject(view.Events), map[string]*corev1.Pod{}
	for i, pod := range view.Agents.Items {
		if other := agents[pod.Spec.NodeName]; other == nil || isStopped(other) {
			agents[pod.Spec.NodeName] = &view.Agents.Items[i]
		}
	}

	var all []api.Finding
	for _, node := range slices.SortedFunc(slices.Values(view.Nodes), func(a, b corev1.Node) int { return cmp.Compare(a.Name, b.Name) }) {
		if !isReady(&node) {
			report.NotReady = append(report.NotReady, node.Name)
		}
		gaps, detail := view.gapOf(&report, &node, agents[node.Name])
		if gaps != nil {
			*gaps = append(*gaps, api.Gap{Node: node.Name, Detail: detail})
		}
		var findings []api.Finding
		var quotes []string
		if gaps == nil || gaps == &report.Blind {
			findings, quotes = lastReported(c, &node, events[node.Name])
		}
		if len(quotes) > 0 {
			report.Unverified = append(report.Unverified, api.Gap{Node: node.Name, Detail: words.Some(quotes, 3)})
		}
		findings = withUnreported(findings, only(fromStatuses, func(f api.Finding) bool { return f.Node == node.Name }))
		if all = append(all, findings...); len(findings)+len(quotes) == 0 && gaps == nil && isReady(&node) {
			report.Healthy++
		}
	}

	var oldest []api.Finding
	for _, same := range groupByReason(all) {
		f, nodes := slices.MinFunc(same, func(a, b api.Finding) int { return a.Since.Compare(b.Since) }), []string{}
		for _, other := range same {
			nodes = append(nodes, other.Node)
		}
		f.Message = fmt.Sprintf("On %s, %s", f.Node, f.Message)
		oldest, report.Causes = append(oldest, f), append(report.Causes, api.Cause{Reason: f.Reason, Nodes: slices.Compact(nodes)})
	}
	report.Report = newReport(c, oldest, view.Unseen)
	for i, cause := range report.Causes {
		if len(cause.Nodes) > 1 {
			report.Findings[i].Node = ""
		}
	}
	return report
}

// isStopped reports whether the kubelet says that an agent's container does not run.
func isStopped(agent *corev1.Pod) bool {
	return slices.ContainsFunc(agent.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running == nil })
}

// gapOf gives the report's list in which a node belongs, or nil if its agent reports and can see.
// It goes by the heartbeat, since an agent may also run as a process of its host. pod is nil if there is none.
func (view Fleet) gapOf(report *api.FleetReport, node *corev1.Node, pod *corev1.Pod) (gaps *[]api.Gap, detail string) {
	aboutPod := "the agents' pods could not be read"
	if pod != nil {
		aboutPod = "its agent's pod is " + podState(pod)
	} else if view.Agents.Known {
		aboutPod = "it has no agent's pod"
	}
	conditions, heartbeat := agentConditions(node)
	lastHeard := "last heard " + words.Age(heartbeat, view.Now) + " ago"
	if i := slices.IndexFunc(conditions, func(c corev1.NodeCondition) bool { return c.Status == corev1.ConditionTrue }); i >= 0 {
		lastHeard += ", with " + conditions[i].Reason
	}
	switch unknown := slices.IndexFunc(conditions, func(c corev1.NodeCondition) bool { return c.Status == corev1.ConditionUnknown }); {
	case heartbeat.IsZero() && pod != nil && pod.Status.Phase == corev1.PodRunning && !isStopped(pod):
		return &report.Blind, aboutPod + ", but has written no condition; with eventsOnly it never does, so ask kubectl sleuth node " + node.Name
	case heartbeat.IsZero():
		return &report.NoAgent, aboutPod
	case view.Now.Sub(heartbeat) > staleHeartbeat:
		return &report.Stale, lastHeard + "; " + aboutPod
	case pod != nil && isStopped(pod):
		return &report.Blind, lastHeard + "; " + aboutPod
	case unknown >= 0:
		return &report.Blind, string(conditions[unknown].Type) + ": " + conditions[unknown].Message
	default:
		return nil, ""
	}
}
