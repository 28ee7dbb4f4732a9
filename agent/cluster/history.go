package cluster

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/nodesleuth/nodesleuth/agent/api"
)

// historiesAtOnce is lower than rosterAtOnce, since an answer can have megabytes, and each has only Agents.Timeout to arrive.
const historiesAtOnce = 32

// HistoryScope says what a history is about. The zero value is the whole cluster, as far back as the agents remember.
type HistoryScope struct {
	Node           string
	Namespace, Pod string
	// At most one is set. Within counts back from the apiserver's time.
	Since  time.Time
	Within time.Duration
}

// History is what the agents have recorded, and what the API still shows of it.
type History struct {
	Basis
	Query api.HistoryQuery
	Node  string
	// Nodes are those that may have findings in the scope. It is not Known if they could not be read.
	Nodes   List[corev1.Node]
	Answers []api.History
	Unasked []api.Gap
	// Events has those in the agents' name, and Kubernetes' warnings about the pod or the Unasked nodes.
	Events []corev1.Event
	// Present has the findings of a pod that exists. They include those that no agent can see, such as of a pod with no node.
	Present []api.Finding
	PodGone bool
}

// History asks the agent of each node in the scope. For a pod that is every node, unless the pod can have been on only one.
func (c *Client) History(ctx context.Context, scope HistoryScope) (view History, err error) {
	r, err := c.begin(ctx)
	if err != nil {
		return view, err
	}
	view = r.history(scope, r.askHistories)
	view.Basis, err = r.end()
	return view, err
}

// history takes the function that fills in the view's Answers and Unasked for some nodes.
func (r *reader) history(scope HistoryScope, ask func(view *History, nodes []string)) History {
	view := History{Node: scope.Node, Query: api.HistoryQuery{Since: scope.Since}}
	if scope.Within > 0 {
		view.Query.Since = utc(r.now().Add(-scope.Within))
	}
	node, events := scope.Node, query{resource: eventResource, fields: "source=" + eventSource}
	if scope.Pod != "" {
		view.Query.Pod = scope.Namespace + "/" + scope.Pod
		events.namespace, events.fields = scope.Namespace, "involvedObject.kind=Pod,involvedObject.name="+scope.Pod
		if only := r.presentPod(&view, scope); node == "" {
			node = only
		}
	}
	// The Events are read before the Nodes, which could otherwise lack the key that has signed one.
	view.Events = list(r, events, func(event *corev1.Event) bool {
		event.ManagedFields = nil
		return scope.Node == "" || nodeOfEvent(event) == scope.Node
	}).Items
	ask(&view, r.historyNodes(&view, node))
	if scope.Pod == "" && (len(view.Unasked) > 0 || !view.Nodes.Known) {
		view.Events = append(view.Events, r.warningsOfUnasked(&view)...)
	}
	return view
}

// presentPod returns the pod's node, if no other can have had a pod of that name in the period.
func (r *reader) presentPod(view *History, scope HistoryScope) (onlyNode string) {
	object := get[corev1.Pod](r, podResource, scope.Namespace, scope.Pod)
	pod := object.Value
	if view.PodGone = object.Missing(); pod == nil {
		return ""
	}
	if present, err := r.Pod(r.ctx, scope.Namespace, scope.Pod); err != nil {
		r.miss("The pod as it is now", err)
	} else {
		view.Present = present.Report().Findings
	}
	owner := metav1.GetControllerOf(pod)
	hasUniqueName := owner != nil && slices.Contains([]string{"ReplicaSet", "DaemonSet", "Job"}, owner.Kind)
	if hasUniqueName || pod.CreationTimestamp.Time.Before(view.Query.Since) {
		return pod.Spec.NodeName
	}
	return ""
}

// historyNodes reads one Node, or all if the name is empty, and returns those to ask.
func (r *reader) historyNodes(view *History, name string) (names []string) {
	if name == "" {
		view.Nodes = list(r, query{resource: nodeResource, atOnce: true}, slim)
	} else if node := get[corev1.Node](r, nodeResource, "", name); node.Value != nil {
		view.Nodes = List[corev1.Node]{Items: []corev1.Node{*node.Value}, Known: true}
	} else if node.Missing() {
		view.Unasked = append(view.Unasked, api.Gap{Node: name, Detail: "there is no such Node, and a history stays on its node's disk"})
	}
	for _, node := range view.Nodes.Items {
		names = append(names, node.Name)
	}
	slices.Sort(names)
	return names
}

func (r *reader) askHistories(view *History, nodes []string) {
	if len(nodes) > 1 {
		pods, err := tryList(r, query{resource: podResource, namespace: r.agents.Namespace, labels: agentLabel, atOnce: true}, isRunning)
		r.roster = &roster{agents: map[string][]corev1.Pod{}, err: err, nodes: map[string]*corev1.Node{}}
		for _, pod := range pods.Items {
			r.roster.agents[pod.Spec.NodeName] = append(r.roster.agents[pod.Spec.NodeName], pod)
		}
		for i, node := range view.Nodes.Items {
			r.roster.nodes[node.Name] = &view.Nodes.Items[i]
		}
	}
	answers, errs := make([]*api.History, len(nodes)), make([]error, len(nodes))
	workqueue.ParallelizeUntil(r.ctx, historiesAtOnce, len(nodes), func(i int) {
		answers[i], errs[i] = askAgent[api.History](r, nodes[i], api.HistoryPath, view.Query.Values())
	})
	for i, node := range nodes {
		if answers[i] != nil {
			view.Answers = append(view.Answers, *answers[i])
		} else if errs[i] != nil {
			view.Unasked = append(view.Unasked, api.Gap{Node: node, Detail: explain(errs[i])})
		}
	}
}

// warningsOfUnasked includes the warnings that name no node, such as the scheduler's, if no agent of the cluster has answered.
func (r *reader) warningsOfUnasked(view *History) []corev1.Event {
	wanted := map[string]bool{view.Node: view.Node != ""}
	for _, gap := range view.Unasked {
		wanted[gap.Node] = true
	}
	return list(r, query{resource: eventResource, fields: "type=" + corev1.EventTypeWarning}, func(event *corev1.Event) bool {
		event.ManagedFields = nil
		return !isInAgentsName(*event) && (wanted[nodeOfEvent(event)] || (view.Node == "" && len(view.Answers) == 0))
	}).Items
}

// nodeOfEvent is empty for an Event that is neither about a Node nor from one.
func nodeOfEvent(event *corev1.Event) string {
	if event.InvolvedObject.Kind == "Node" {
		return event.InvolvedObject.Name
	}
	return event.Source.Host
}
