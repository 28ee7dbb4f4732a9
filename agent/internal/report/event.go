package report

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const (
	source         = "nodesleuth"
	reasonResolved = "Resolved"
)

func (w *events) eventFor(n notice) *corev1.Event {
	// Every version of kubectl describe finds a Node's Events by a UID that is its name.
	object := corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: w.node, UID: types.UID(w.node)}
	namespace := metav1.NamespaceDefault
	if n.target != nodeTarget {
		object = corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: n.target.Namespace, Name: n.target.Name, UID: types.UID(n.target.UID)}
		namespace = n.target.Namespace
	}
	first, last, count := n.occurrences()
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   namespace,
			Name:        eventName(object, n.episode.finding, n.resolved),
			Annotations: map[string]string{api.SinceAnnotation: n.since.UTC().Format(time.RFC3339), api.FindingAnnotation: n.data.Annotation()},
		},
		InvolvedObject: object,
		Type:           corev1.EventTypeWarning,
		Reason:         string(n.episode.finding.Reason),
		Message:        n.message,
		Source:         corev1.EventSource{Component: source, Host: w.node},
		FirstTimestamp: metav1.NewTime(first),
		LastTimestamp:  metav1.NewTime(last),
		Count:          count,
	}
	if n.resolved {
		event.Type, event.Reason = corev1.EventTypeNormal, reasonResolved
	}
	return event
}

// eventName is the same in every process, so that a finding that is told again is counted, not repeated.
func eventName(object corev1.ObjectReference, finding diagnose.Finding, resolved bool) string {
	const maxPrefix = 200
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%s\x00%t", object.UID, finding.Reason, finding.Subject, resolved))
	prefix := strings.TrimRight(object.Name[:min(len(object.Name), maxPrefix)], ".-")
	return fmt.Sprintf("%s.%s-%x", prefix, source, sum[:8])
}
