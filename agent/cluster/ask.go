package cluster

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
)

// eventSource is the component of the agent's Events.
const eventSource = "nodesleuth"

// agentsAtOnce bounds the port-forwards.
const agentsAtOnce = 16

// askNode is nil if the node's agent does not answer.
func (r *reader) askNode(node string) *api.Node {
	answer, err := askAgent[api.Node](r, node, api.NodePath, nil)
	if err == nil && answer.Node != node {
		err = fmt.Errorf("the answer came from node %q", answer.Node)
	}
	if err != nil {
		r.miss("The agent on "+node, err)
		return nil
	}
	return answer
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
