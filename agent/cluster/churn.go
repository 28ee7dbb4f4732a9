package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

const (
	// maxUnwatched bounds the nodes whose pods are read in their agents' place, with a request for each.
	maxUnwatched = 20
	// settled is how long a restarted agent must have run to have reported what it finds.
	settled = time.Minute
	// missedHeartbeat is longer than an agent leaves its conditions alone.
	missedHeartbeat = 6 * time.Minute
)

// statusesOn reads the pods of a node from the apiserver's cache. It gives nil if it cannot.
func (r *reader) statusesOn(node *corev1.Node) *facts.Statuses {
	statuses := &facts.Statuses{Ready: conditionOf(node, corev1.NodeReady).LastTransitionTime.Time}
	if condition := runtimeCondition(node); condition.Status == corev1.ConditionFalse {
		statuses.Cleared = condition.LastTransitionTime.Time
	}
	_, err := tryList(r, query{resource: podResource, fields: "spec.nodeName=" + node.Name, atOnce: true}, func(pod *corev1.Pod) bool {
		reduced := objects.Pod(pod)
		if r.isAgent(pod) && (statuses.AgentPod == "" || len(reduced.Stops) > 0) {
			statuses.AgentPod = reduced.DirUID
		}
		statuses.Pods = append(statuses.Pods, reduced)
		return false
	})
	if err != nil {
		r.miss("The pods of "+node.Name, err)
		return nil
	}
	showsSandbox := func(pod facts.Pod) bool { return !pod.SandboxReady.IsZero() }
	stoppedLately := func(pod facts.Pod) bool { return pod.StoppedLately(r.now()) }
	if !slices.ContainsFunc(statuses.Pods, showsSandbox) && slices.ContainsFunc(statuses.Pods, stoppedLately) {
		statuses.Losses = r.sandboxLossesOn(node.Name)
	}
	return statuses
}

// sandboxLossesOn gives the losses that a node's kubelet has told of, the latest last.
func (r *reader) sandboxLossesOn(node string) (losses []facts.Series) {
	r.readSandboxChanges.Do(func() {
		changes := query{resource: eventResource, fields: "source=kubelet,reason=SandboxChanged", atOnce: true}
		r.sandboxChanges = newestFirst(list[corev1.Event](r, changes, nil).Items)
	})
	for _, event := range slices.Backward(r.sandboxChanges) {
		if pod := event.InvolvedObject; event.Source.Host == node && event.Namespace == pod.Namespace {
			lost := facts.Signal{Kind: facts.SandboxLost, Time: lastSeen(event), Pod: facts.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID)}}
			losses = append(losses, facts.Series{Signal: lost, First: event.FirstTimestamp.Time, Count: int(event.Count)})
		}
	}
	return losses
}

func (r *reader) isAgent(pod *corev1.Pod) bool {
	selector, _ := labels.Parse(agentLabel) // It is a constant.
	return pod.Namespace == r.agents.Namespace && selector.Matches(labels.Set(pod.Labels))
}

// neighbours reads the other pods on the node, if this one was stopped lately. It is for when the agent has not answered.
func (r *reader) neighbours(pod facts.Pod, node *corev1.Node) *facts.Statuses {
	if node == nil || !pod.StoppedLately(r.now()) {
		return nil
	}
	return r.statusesOn(node)
}

// unwatched reads the pods of the Ready nodes on which no agent stays up, the likeliest to be churning first.
func (r *reader) unwatched(nodes []corev1.Node, agents []corev1.Pod) map[string]*facts.Statuses {
	byNode := map[string]agentState{}
	for i := range agents {
		name := agents[i].Spec.NodeName
		byNode[name] = max(byNode[name], stateOfAgent(&agents[i], r.now()))
	}
	var suspects []*corev1.Node
	for i := range nodes {
		node, agent := &nodes[i], byNode[nodes[i].Name]
		condition := runtimeCondition(node)
		// An agent with no pod may be a process of its host, and one that keeps being stopped may have reported it.
		reported := r.now().Sub(condition.LastHeartbeatTime.Time) <= missedHeartbeat && (agent == agentAbsent || condition.Status == corev1.ConditionTrue)
		if agent != agentUp && !reported && isReady(node) {
			suspects = append(suspects, node)
		}
	}
	slices.SortStableFunc(suspects, func(a, b *corev1.Node) int { return cmp.Compare(byNode[b.Name], byNode[a.Name]) })

	found := map[string]*facts.Statuses{}
	for _, node := range suspects[:min(len(suspects), maxUnwatched)] {
		statuses := r.statusesOn(node)
		if statuses == nil {
			break // The others would fail too.
		}
		found[node.Name] = statuses
	}
	if len(found) < len(suspects) && len(suspects) > 1 {
		r.unseen = append(r.unseen, fmt.Sprintf("No agent stays up on %d nodes, and the pods of only %d of them were checked for restarts.", len(suspects), len(found)))
	}
	return found
}

// agentState is how an agent's pod is doing.
type agentState int

const (
	agentAbsent agentState = iota
	agentWaiting
	agentRestarting
	agentUp
)

func stateOfAgent(pod *corev1.Pod, now time.Time) agentState {
	for _, container := range pod.Status.ContainerStatuses {
		switch running := container.State.Running; {
		case running != nil && (container.RestartCount == 0 || now.Sub(running.StartedAt.Time) >= settled):
			return agentUp
		case container.RestartCount > 0 || container.State.Terminated != nil:
			return agentRestarting
		}
	}
	return agentWaiting
}

func runtimeCondition(node *corev1.Node) corev1.NodeCondition {
	return conditionOf(node, corev1.NodeConditionType(diagnose.PodRuntimeProblem))
}
