package report

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const (
	source         = "nodesleuth"
	reasonResolved = "Resolved"
	// sinceAnnotation records when the episode that an Event last told of began.
	sinceAnnotation = "nodesleuth.io/since"

	// maxSyncTime keeps a slow apiserver from holding up the next diagnosis.
	maxSyncTime = 2 * time.Second
)

// events writes Events itself. client-go's recorder drops them silently in a
// storm or an outage, and cannot take over the Events of an earlier process.
type events struct {
	client rest.Interface
	node   string
	log    *zap.Logger
	budget Budget
	// refused counts the Events on pods that were given up.
	refused uint64
	// failing says that the last Event that was tried is still owed, for an error.
	failing bool
}

func (w *events) do(ctx context.Context, request *rest.Request, now time.Time) rest.Result {
	w.budget.charge(now)
	return bounded(request).Do(ctx)
}

// sync writes the Events that are owed, the most urgent first, while the budget lasts.
func (w *events) sync(ctx context.Context, l *ledger, now time.Time) error {
	for deadline := time.Now().Add(maxSyncTime); time.Now().Before(deadline); {
		n, ok := l.mostUrgent(now)
		if !ok || !w.budget.affords(n.priority, now) {
			break
		}
		step := w.deliver
		if n.episode.awaitsRecall() {
			step = w.recall
		}
		err := step(ctx, n, now)
		// A namespace that is going, or a quota, must not hold up the other Events.
		if n.target != nodeTarget && (apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err)) {
			w.log.Warn("cannot write an Event on a pod", zap.String("namespace", n.target.Namespace), zap.String("pod", n.target.Name), zap.Error(err))
			n.episode.remember(n, &corev1.Event{LastTimestamp: metav1.NewTime(now)})
			w.refused++
			err = nil
		}
		if w.failing = err != nil; w.failing {
			return err
		}
	}
	return nil
}

// recall asks whether an earlier agent had announced the episode, and if so, takes over its start.
func (w *events) recall(ctx context.Context, main notice, now time.Time) error {
	e := main.episode
	warning, err := w.get(ctx, main, now)
	if ignoreNotFound(err) != nil {
		return err
	}
	if since, ok := sinceOf(warning); ok && e.mayContinue(since, warning.LastTimestamp.Time) {
		end := main
		end.resolved = true
		resolved, err := w.get(ctx, end, now)
		if ignoreNotFound(err) != nil {
			return err
		}
		if resolved.LastTimestamp.Before(&warning.LastTimestamp) {
			e.since = since
			e.remember(main, warning)
		}
	}
	e.recalled = true
	return nil
}

func (w *events) deliver(ctx context.Context, n notice, now time.Time) error {
	event, err := w.write(ctx, n, now)
	if err == nil {
		n.episode.remember(n, event)
	}
	return err
}

func (e *episode) remember(n notice, event *corev1.Event) {
	record := &e.warned
	if n.resolved {
		record = &e.resolved
	}
	if *record == nil {
		*record = map[target]written{}
	}
	(*record)[n.target] = written{at: event.LastTimestamp.Time, count: event.Count, message: event.Message}
}

// write creates the Event, or counts it once more. It leaves one that already tells of this episode as it is.
func (w *events) write(ctx context.Context, n notice, now time.Time) (*corev1.Event, error) {
	event := w.eventFor(n)
	if last := n.episode.warned[n.target]; !n.resolved && last.count > 0 {
		if err := w.recount(ctx, event, last.count+1, now); !apierrors.IsNotFound(err) {
			return event, err
		}
		event.Count = 1 // It has expired.
	}
	err := w.do(ctx, w.client.Post().Namespace(event.Namespace).Resource("events").Body(event), now).Error()
	if !apierrors.IsAlreadyExists(err) {
		return event, err
	}
	existing, err := w.get(ctx, n, now)
	if err != nil || existing.Annotations[sinceAnnotation] == event.Annotations[sinceAnnotation] {
		return existing, err
	}
	return event, w.recount(ctx, event, existing.Count+event.Count, now)
}

func (w *events) recount(ctx context.Context, event *corev1.Event, count int32, now time.Time) error {
	event.Count = count
	body, err := json.Marshal(struct {
		Metadata      metav1.ObjectMeta `json:"metadata"`
		Count         int32             `json:"count"`
		LastTimestamp metav1.Time       `json:"lastTimestamp"`
		Message       string            `json:"message"`
	}{metav1.ObjectMeta{Annotations: event.Annotations}, count, event.LastTimestamp, event.Message})
	if err != nil {
		return err
	}
	return w.do(ctx, w.client.Patch(types.MergePatchType).Namespace(event.Namespace).Resource("events").Name(event.Name).Body(body), now).Error()
}

func (w *events) get(ctx context.Context, n notice, now time.Time) (*corev1.Event, error) {
	name := w.eventFor(n)
	var event corev1.Event
	return &event, w.do(ctx, w.client.Get().Namespace(name.Namespace).Resource("events").Name(name.Name), now).Into(&event)
}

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
			Annotations: map[string]string{sinceAnnotation: n.episode.since.UTC().Format(time.RFC3339)},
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

func sinceOf(event *corev1.Event) (time.Time, bool) {
	since, err := time.Parse(time.RFC3339, event.Annotations[sinceAnnotation])
	return since, err == nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
