//go:build root && soak

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// alarmWatch collects the alarms on every Node of a cluster, across restarts of its apiserver.
type alarmWatch struct {
	cluster *cluster.Cluster

	mu     sync.Mutex
	nodes  map[types.UID]corev1.Node
	alarms []soakAlarm
}

// followNodes watches until the stream ends.
func (w *alarmWatch) followNodes(ctx context.Context) {
	stream, err := w.cluster.Stream(ctx, "/api/v1/nodes?watch=true&resourceVersion=0")
	if err != nil {
		return
	}
	defer func() { _ = stream.Close() }()
	for changes := json.NewDecoder(stream); ; {
		var change struct {
			Type   watch.EventType
			Object corev1.Node
		}
		if changes.Decode(&change) != nil || change.Type == watch.Error {
			return
		}
		w.noteNode(change.Object)
	}
}

func conditionIn(node corev1.Node, name diagnose.Condition) corev1.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return string(c.Type) == string(name) }); i >= 0 {
		return node.Status.Conditions[i]
	}
	return corev1.NodeCondition{}
}

func (w *alarmWatch) noteNode(node corev1.Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range diagnose.Conditions() {
		before, now := conditionIn(w.nodes[node.UID], name), conditionIn(node, name)
		alarm := soakAlarm{at: time.Now(), node: node.Name, nodeUID: string(node.UID)}
		switch state := string(now.Status) + "/" + now.Reason; {
		case now.Status == before.Status && !now.LastTransitionTime.Equal(&before.LastTransitionTime):
			// This keeps a change from being lost between two watches.
			alarm.text = fmt.Sprintf("%s left %s and came back, unseen", name, state)
		case state == healthy, now.Status == before.Status && now.Reason == before.Reason:
			continue
		default:
			alarm.reason, alarm.text = diagnose.Reason(now.Reason), fmt.Sprintf("%s is %s: %s", name, state, now.Message)
		}
		w.alarms = append(w.alarms, alarm)
	}
	w.nodes[node.UID] = node
}

// noteEvents must be called often: an Event that is counted again loses its last time.
func (w *alarmWatch) noteEvents(context.Context) {
	feed := feedOf(w.cluster)
	feed.mu.Lock()
	defer feed.mu.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, event := range feed.byName {
		if event.InvolvedObject.Kind != "Node" || event.Type != corev1.EventTypeWarning {
			continue
		}
		alarm := soakAlarm{
			at: event.LastTimestamp.Time, node: event.InvolvedObject.Name, reason: diagnose.Reason(event.Reason),
			text: fmt.Sprintf("Event %s: %s", event.Reason, event.Message),
		}
		if !slices.Contains(w.alarms, alarm) {
			w.alarms = append(w.alarms, alarm)
		}
	}
}

func (w *alarmWatch) collected() []soakAlarm {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.alarms)
}

// awaitAlarm waits for the reason's Event on the Node, and for the watch to see its condition, which shows that the watch works.
func (w *alarmWatch) awaitAlarm(n *node, reason diagnose.Reason, after time.Time) {
	n.t.Helper()
	await(n.t, func(context.Context) error {
		var event, condition bool
		for _, alarm := range w.collected() {
			if alarm.node == n.Name && alarm.reason == reason && !alarm.at.Before(after.Truncate(time.Second)) {
				event, condition = event || alarm.nodeUID == "", condition || alarm.nodeUID != ""
			}
		}
		if !event || !condition {
			return fmt.Errorf("%s was missed on %s: Event %t, condition %t", reason, n.Name, event, condition)
		}
		return nil
	})
}
