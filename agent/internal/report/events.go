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
	"github.com/nodesleuth/nodesleuth/agent/internal/episode"
	"github.com/nodesleuth/nodesleuth/agent/signing"
)

// maxSyncTime keeps a slow apiserver from holding up the next diagnosis.
const maxSyncTime = 2 * time.Second

// eventWriter replaces client-go's recorder, which drops Events silently in a
// storm or an outage, and cannot take over those of an earlier process.
type eventWriter struct {
	client   rest.Interface
	node     string
	log      *zap.Logger
	episodes *episode.Tracker
	queue    queue
	// key is nil if Events are not signed. trusted has the keys of earlier agents.
	key     *signing.Key
	trusted signing.Trusted
	// stored holds, by name, the Events that should still exist, so that to update one takes one request.
	stored map[string]stored
	// refused counts the Events on pods that were given up.
	refused uint64
	// failing says that the last Event that was tried failed, and is still pending. lastNamespace is its namespace.
	failing       bool
	lastNamespace string
}

type stored struct {
	episode.Record
	expires time.Time
	// outdated says that a Resolved has followed this Warning, or the reverse.
	outdated bool
}

// sync writes the pending Events in the queue's order, while the budget lasts.
func (w *eventWriter) sync(ctx context.Context, now time.Time) error {
	maps.DeleteFunc(w.stored, func(_ string, s stored) bool { return now.After(s.expires) })
	for deadline := time.Now().Add(maxSyncTime); time.Now().Before(deadline); {
		v, ok := w.queue.next(w.episodes.PendingEvents(), now)
		if !ok {
			break
		}
		step := w.write
		if wholeEpisode, pod := v.Unread(); wholeEpisode {
			step = w.adoptEpisode
		} else if pod {
			step = w.adoptPod
		}
		if err := w.noteOutcome(v, step(ctx, v, now), now); err != nil {
			return err
		}
	}
	return nil
}

// noteOutcome keeps one namespace's quota, webhook or rate limit from holding up
// the other Events. It returns only an error that the others would meet too.
func (w *eventWriter) noteOutcome(v episode.Event, err error, now time.Time) error {
	namespace := v.Target.Namespace
	failedElsewhere := w.failing && w.lastNamespace != namespace
	w.failing, w.lastNamespace = err != nil, namespace
	var status apierrors.APIStatus
	if v.Target.IsNode() || (err != nil && !errors.As(err, &status)) {
		return err
	}
	if err != nil {
		w.log.Warn("cannot write an Event on a pod", zap.String("namespace", namespace), zap.String("pod", v.Target.Name), zap.Error(err))
	}
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		v.Done(episode.Record{Text: v.Text, Since: v.Since, At: now})
		w.refused++
		w.failing, err = false, nil
	}
	if w.queue.noteOutcome(namespace, err, now); failedElsewhere {
		return err
	}
	return nil
}

// adoptEpisode continues the episode of an earlier agent, if that agent left a Warning with no Resolved after it.
func (w *eventWriter) adoptEpisode(ctx context.Context, v episode.Event, now time.Time) error {
	warning, err := w.get(ctx, v, now)
	if ignoreNotFound(err) != nil {
		return err
	}
	if w.episodes.MayContinue(v.Episode, warning) {
		end := counterpart(v)
		resolved, err := w.get(ctx, end, now)
		if ignoreNotFound(err) != nil {
			return err
		}
		if resolved.At.Before(warning.At) {
			w.markOutdated(end)
			v.Continue(warning)
		} else {
			w.markOutdated(v)
		}
	}
	v.Episode.MarkRead()
	return nil
}

// adoptPod takes one request for a Warning that exists, where an attempt to create it would take two.
func (w *eventWriter) adoptPod(ctx context.Context, v episode.Event, now time.Time) error {
	warning, err := w.get(ctx, v, now)
	if err = ignoreNotFound(err); err == nil {
		v.AdoptPod(warning)
	}
	return err
}

// write creates the Event, or updates it if it exists.
func (w *eventWriter) write(ctx context.Context, v episode.Event, now time.Time) error {
	event := w.eventFor(v)
	if _, known := w.stored[event.Name]; known {
		if err := w.update(ctx, v, now); !apierrors.IsNotFound(err) {
			return err
		}
		delete(w.stored, event.Name) // It has expired.
	}
	w.sign(event)
	err := w.send(ctx, v, event, w.client.Post().Namespace(event.Namespace).Resource("events").Body(event), now)
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	if _, err := w.get(ctx, v, now); err != nil {
		return err
	}
	return w.update(ctx, v, now)
}

// update adds to the Event's count and rewrites its text. It sends nothing if the Event already reports this episode, and is not due for renewal.
func (w *eventWriter) update(ctx context.Context, v episode.Event, now time.Time) error {
	event := w.eventFor(v)
	last := w.stored[event.Name]
	if v.Episode.IsRestored() && last.Since.After(v.Since) {
		v.GiveUp() // The Event is about a later episode by now.
		return nil
	}
	if v.Kind != episode.Renewal && !last.outdated && last.Since.Equal(v.Since.Truncate(time.Second)) {
		v.Done(last.Record)
		return nil
	}
	event.Count += last.Count
	w.sign(event)
	// The patch has every signed field, since anyone who may write Events may have changed any of it.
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
	return w.send(ctx, v, event, w.client.Patch(types.MergePatchType).Namespace(event.Namespace).Resource("events").Name(event.Name).Body(body), now)
}

func (w *eventWriter) sign(event *corev1.Event) {
	if w.key != nil {
		w.key.SignEvent(event)
	}
}

// send makes a request that stores event, and records that it is stored.
func (w *eventWriter) send(ctx context.Context, v episode.Event, event *corev1.Event, request *rest.Request, now time.Time) error {
	w.queue.charge(v, now)
	if err := bounded(request).Do(ctx).Error(); err != nil {
		return err
	}
	sent := episode.Record{Text: v.Text, Since: v.Since, At: event.LastTimestamp.Time, Count: event.Count}
	w.stored[event.Name] = stored{Record: sent, expires: now.Add(episode.EventLifetime)}
	v.Done(sent)
	w.markOutdated(counterpart(v))
	return nil
}

// get reads an Event. It takes its text only if an agent signed it for this object, since this agent will repeat that text under its own signature.
func (w *eventWriter) get(ctx context.Context, v episode.Event, now time.Time) (episode.Record, error) {
	w.queue.charge(v, now)
	wanted := w.eventFor(v)
	var event corev1.Event
	if err := bounded(w.client.Get().Namespace(wanted.Namespace).Resource("events").Name(wanted.Name)).Do(ctx).Into(&event); err != nil {
		return episode.Record{}, err
	}
	found := episode.Record{Text: episode.Text{Data: v.Data}, At: event.LastTimestamp.Time, Count: event.Count}
	found.Since, _ = time.Parse(time.RFC3339, event.Annotations[api.SinceAnnotation]) // It is zero if there is none.
	data, hasData := api.ReadEventFinding(event.Annotations)
	if hasData && event.InvolvedObject == wanted.InvolvedObject && event.Reason == wanted.Reason && w.trusted.VerifyEvent(&event) == nil {
		found.Text = episode.Text{Message: event.Message, Data: data}
	}
	w.stored[wanted.Name] = stored{Record: found, expires: now.Add(episode.EventLifetime)}
	return found, nil
}

// counterpart identifies the Resolved of a Warning, or the Warning of a Resolved.
func counterpart(v episode.Event) episode.Event {
	v.Resolved = !v.Resolved
	return v
}

func (w *eventWriter) markOutdated(v episode.Event) {
	name := w.eventFor(v).Name
	if last, ok := w.stored[name]; ok {
		last.outdated = true
		w.stored[name] = last
	}
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
