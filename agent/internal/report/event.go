package report

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/episode"
)

const (
	source         = "nodesleuth"
	reasonResolved = "Resolved"
)

// eventFor returns the unsigned Event to write.
func (w *eventWriter) eventFor(v episode.Event) *corev1.Event {
	// Every version of kubectl describe finds a Node's Events by a UID that is its name.
	object := corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: w.node, UID: types.UID(w.node)}
	if !v.Target.IsNode() {
		object = corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: v.Target.Namespace, Name: v.Target.Name, UID: types.UID(v.Target.UID)}
	}
	finding := v.Episode.Finding()
	first, last, count := v.Occurrences()
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   cmp.Or(object.Namespace, metav1.NamespaceDefault),
			Name:        eventName(object, finding, v.Resolved),
			Annotations: map[string]string{api.SinceAnnotation: v.Since.UTC().Format(time.RFC3339), api.FindingAnnotation: v.Data.Annotation()},
		},
		InvolvedObject: object,
		Type:           corev1.EventTypeWarning,
		Reason:         string(finding.Reason),
		Message:        v.Message,
		Source:         corev1.EventSource{Component: source, Host: w.node},
		FirstTimestamp: metav1.NewTime(first),
		LastTimestamp:  metav1.NewTime(last),
		Count:          count,
	}
	if v.Resolved {
		event.Type, event.Reason = corev1.EventTypeNormal, reasonResolved
	}
	return event
}

// eventName is the same in every process, so that a finding that returns adds to the count of its Event.
func eventName(object corev1.ObjectReference, finding diagnose.Finding, resolved bool) string {
	const maxPrefix = 200
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%s\x00%t", object.UID, finding.Reason, finding.Subject, resolved))
	prefix := strings.TrimRight(object.Name[:min(len(object.Name), maxPrefix)], ".-")
	return fmt.Sprintf("%s.%s-%x", prefix, source, sum[:8])
}
