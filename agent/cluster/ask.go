package cluster

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
)

// eventSource is the component of the agent's Events.
const eventSource = "nodesleuth"

// agentsAtOnce bounds the port-forwards.
const agentsAtOnce = 16

// askNode is nil if the node's agent does not answer.
func (r *reader) askNode(node string) *api.Node {
	answer, err := r.tryAskNode(node)
	if err != nil {
		r.miss("The agent on "+node, err)
	}
	return answer
}

func (r *reader) tryAskNode(node string) (*api.Node, error) {
	answer, err := askAgent[api.Node](r, node, api.NodePath, nil)
	if err == nil && answer.Node != node {
		return nil, fmt.Errorf("the answer came from node %q", answer.Node)
	}
	return answer, err
}

// A roster spares the two requests that it otherwise takes to find each agent, and to verify its answer.
// With one, Agents.Timeout bounds the answer as well as the connection, so that one slow agent does not hold up the rest.
type roster struct {
	agents map[string][]corev1.Pod
	err    error
	nodes  map[string]*corev1.Node
}

// rosterAtOnce is high, so that the waits for nodes which give no connection overlap.
const rosterAtOnce = 256

// askNodes gives the answers by node. Agents that fail in the same way share a sentence of Basis.Unseen.
func (r *reader) askNodes(names []string, nodes map[string]*corev1.Node) map[string]*api.Node {
	answers := map[string]*api.Node{}
	if len(names) == 0 {
		return answers
	}
	q := query{resource: podResource, namespace: r.agents.Namespace, labels: agentLabel, atOnce: true}
	if len(names) == 1 {
		q.fields = "spec.nodeName=" + names[0]
	}
	pods, err := tryList(r, q, isRunning)
	r.roster = &roster{agents: map[string][]corev1.Pod{}, err: err, nodes: nodes}
	for _, pod := range pods.Items {
		r.roster.agents[pod.Spec.NodeName] = append(r.roster.agents[pod.Spec.NodeName], pod)
	}

	got, errs := make([]*api.Node, len(names)), make([]error, len(names))
	workqueue.ParallelizeUntil(r.ctx, rosterAtOnce, len(names), func(i int) { got[i], errs[i] = r.tryAskNode(names[i]) })
	silent := map[string][]string{}
	for i, name := range names {
		if errs[i] != nil {
			silent[errs[i].Error()] = append(silent[errs[i].Error()], name)
		} else {
			answers[name] = got[i]
		}
	}
	for because, names := range silent {
		r.miss("The agent on "+words.Some(names, 3), errors.New(because))
	}
	return answers
}

// nodeEvents gives the Events on Nodes that are in the agents' name. They must be read
// before the Nodes, which could otherwise lack the key of a new agent that has signed one.
func (r *reader) nodeEvents() []corev1.Event {
	return list[corev1.Event](r, query{
		resource: eventResource, namespace: metav1.NamespaceDefault, fields: "source=" + eventSource + ",involvedObject.kind=Node", atOnce: true,
	}, nil).Items
}

func byObject(events []corev1.Event) map[string][]corev1.Event {
	byNode := map[string][]corev1.Event{}
	for _, event := range events {
		byNode[event.InvolvedObject.Name] = append(byNode[event.InvolvedObject.Name], event)
	}
	return byNode
}
