package report

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/signing"
)

// maxSyncTime keeps a slow apiserver from holding up the next diagnosis.
const maxSyncTime = 2 * time.Second

// events writes Events itself. client-go's recorder drops them silently in a
// storm or an outage, and cannot take over the Events of an earlier process.
type events struct {
	client rest.Interface
	node   string
	log    *zap.Logger
	queue  queue
	// key is nil if Events are not signed. trusted are the keys of earlier agents.
	key     *signing.Key
	trusted signing.Trusted
	// stored holds, by name, the Events that should still exist, so that to count one again takes one request.
	stored map[string]stored
	// refused counts the Events on pods that were given up.
	refused uint64
	// failing says that the last Event that was tried is still owed, for an error. It was in the namespace tried.
	failing bool
	tried   string
}

type stored struct {
	written
	expires time.Time
	// overtaken says that a Resolved has followed this Warning, or the reverse.
	overtaken bool
}

// sync writes the Events that are owed, in the queue's order, while the budget lasts.
func (w *events) sync(ctx context.Context, l *ledger, now time.Time) error {
	maps.DeleteFunc(w.stored, func(_ string, s stored) bool { return now.After(s.expires) })
	for deadline := time.Now().Add(maxSyncTime); time.Now().Before(deadline); {
		n, ok := w.queue.next(l.owed(now), now)
		if !ok {
			break
		}
		step := w.write
		if n.episode.awaitsRecall() {
			step = w.recall
		} else if n.episode.unread[n.target] {
			step = w.recallPod
		}
		if err := w.noteOutcome(n, step(ctx, n, now), now); err != nil {
			return err
		}
	}
	return nil
}

// noteOutcome keeps one namespace's quota, webhook or rate limit from holding up
// the other Events. It returns only an error that the others would meet too.
func (w *events) noteOutcome(n notice, err error, now time.Time) error {
	namespace := n.target.Namespace
	failedElsewhere := w.failing && w.tried != namespace
	w.failing, w.tried = err != nil, namespace
	var answer apierrors.APIStatus
	if n.target == nodeTarget || (err != nil && !errors.As(err, &answer)) {
		return err
	}
	if err != nil {
		w.log.Warn("cannot write an Event on a pod", zap.String("namespace", namespace), zap.String("pod", n.target.Name), zap.Error(err))
	}
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		n.episode.remember(n, written{words: n.words, since: n.since, at: now})
		w.refused++
		w.failing, err = false, nil
	}
	if w.queue.pauseAfter(err, namespace, now); failedElsewhere {
		return err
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
	if !warning.since.IsZero() && e.mayContinue(warning.since, warning.at) {
		end := main
		end.resolved = true
		resolved, err := w.get(ctx, end, now)
		if ignoreNotFound(err) != nil {
			return err
		}
		if resolved.at.Before(warning.at) {
			w.overtake(end)
			e.since = warning.since
			e.remember(main, warning)
			for pod := range e.joined {
				e.unread[pod] = pod != main.target
			}
		} else {
			w.overtake(main)
		}
	}
	e.recalled = true
	return nil
}

// recallPod takes one request for a Warning that is there, where to try writing it would take two.
func (w *events) recallPod(ctx context.Context, n notice, now time.Time) error {
	warning, err := w.get(ctx, n, now)
	if ignoreNotFound(err) != nil {
		return err
	}
	if delete(n.episode.unread, n.target); !n.resolved && warning.since.Equal(n.since) {
		n.episode.remember(n, warning)
	}
	return nil
}

// write creates the Event, or counts it once more.
func (w *events) write(ctx context.Context, n notice, now time.Time) error {
	event := w.eventFor(n)
	if _, known := w.stored[event.Name]; known {
		if err := w.recount(ctx, n, now); !apierrors.IsNotFound(err) {
			return err
		}
		delete(w.stored, event.Name) // It has expired.
	}
	w.sign(event)
	err := w.send(ctx, n, event, w.client.Post().Namespace(event.Namespace).Resource("events").Body(event), now)
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	if _, err := w.get(ctx, n, now); err != nil {
		return err
	}
	return w.recount(ctx, n, now)
}

// recount leaves an Event as it is, if that already has the last word on this episode.
func (w *events) recount(ctx context.Context, n notice, now time.Time) error {
	event := w.eventFor(n)
	last := w.stored[event.Name]
	if n.kind != upkeep && !last.overtaken && last.since.Equal(n.since.Truncate(time.Second)) {
		n.episode.remember(n, last.written)
		return nil
	}
	event.Count += last.count
	w.sign(event)
	// It has all that is signed, since anyone who may write Events may have changed any of it.
	body, err := json.Marshal(struct {
		Metadata       metav1.ObjectMeta      `json:"metadata"`
		InvolvedObject corev1.ObjectReference `json:"involvedObject"`
		Type           string                 `json:"type"`
		Reason         string                 `json:"reason"`
		Message        string                 `json:"message"`
		Count          int32                  `json:"count"`
		LastTimestamp  metav1.Time            `json:"lastTimestamp"`
	}{metav1.ObjectMeta{Annotations: event.Annotations}, event.InvolvedObject, event.Type, event.Reason, event.Message, event.Count, event.LastTimestamp})
	if err != nil {
		return err
	}
	return w.send(ctx, n, event, w.client.Patch(types.MergePatchType).Namespace(event.Namespace).Resource("events").Name(event.Name).Body(body), now)
}

func (w *events) sign(event *corev1.Event) {
	if w.key != nil {
		w.key.SignEvent(event)
	}
}

// send makes a request that stores event, and remembers it.
func (w *events) send(ctx context.Context, n notice, event *corev1.Event, request *rest.Request, now time.Time) error {
	w.queue.charge(n, now)
	if err := bounded(request).Do(ctx).Error(); err != nil {
		return err
	}
	sent := written{words: n.words, since: n.since, at: event.LastTimestamp.Time, count: event.Count}
	w.stored[event.Name] = stored{written: sent, expires: now.Add(eventLifetime)}
	n.episode.remember(n, sent)
	n.resolved = !n.resolved
	w.overtake(n)
	return nil
}

// get takes an Event's words only if an agent signed them for this object, as they will be repeated under this agent's signature.
func (w *events) get(ctx context.Context, n notice, now time.Time) (written, error) {
	w.queue.charge(n, now)
	wanted := w.eventFor(n)
	var event corev1.Event
	if err := bounded(w.client.Get().Namespace(wanted.Namespace).Resource("events").Name(wanted.Name)).Do(ctx).Into(&event); err != nil {
		return written{}, err
	}
	found := written{words: words{data: n.data}, at: event.LastTimestamp.Time, count: event.Count}
	found.since, _ = time.Parse(time.RFC3339, event.Annotations[api.SinceAnnotation]) // It is zero if there is none.
	if data, ok := api.ReadEventFinding(event.Annotations); ok && event.InvolvedObject == wanted.InvolvedObject && event.Reason == wanted.Reason && w.trusted.VerifyEvent(&event) == nil {
		found.words = words{message: event.Message, data: data}
	}
	w.stored[wanted.Name] = stored{written: found, expires: now.Add(eventLifetime)}
	return found, nil
}

func (w *events) overtake(n notice) {
	name := w.eventFor(n).Name
	if last, ok := w.stored[name]; ok {
		last.overtaken = true
		w.stored[name] = last
	}
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
