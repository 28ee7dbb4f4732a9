package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Fleet is what the agents have told the API of their nodes.
type Fleet struct {
	Basis
	Nodes  []corev1.Node
	Agents List[corev1.Pod]
	// Events are those on Nodes in the agents' name. A tenant may have written any.
	Events []corev1.Event
	// Unwatched has the pods of some of the nodes on which no agent stays up, by name.
	Unwatched map[string]*facts.Statuses
}

// Fleet makes four requests, and up to maxUnwatched more. It asks no agent.
func (c *Client) Fleet(ctx context.Context) (view Fleet, err error) {
	r, err := c.begin(ctx)
	if err != nil {
		return view, err
	}
	view.Events = r.nodeEvents()
	nodes, err := tryList(r, query{resource: nodeResource, atOnce: true}, slim)
	if err != nil {
		return view, err
	}
	view.Nodes = nodes.Items
	view.Agents = list(r, query{resource: podResource, namespace: c.agents.Namespace, labels: agentLabel, atOnce: true}, func(pod *corev1.Pod) bool {
		pod.ManagedFields, pod.Spec = nil, corev1.PodSpec{NodeName: pod.Spec.NodeName}
		return true
	})
	view.Unwatched = r.unwatched(view.Nodes, view.Agents.Items)
	view.Basis, err = r.end()
	return view, err
}
