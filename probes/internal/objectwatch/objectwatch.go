// Package objectwatch follows one named API object with one request at a time.
//
// It does not use client-go's reflector, which begins with a list. The agent may only watch
// these objects, and a watch from resource version 0 begins with the object as it stands.
package objectwatch

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/retry"
)

// Watch decodes JSON into T, so that the client's scheme need not know the type.
type Watch[T any] struct {
	// Request returns a GET of the collection that has the object called Name.
	Request func(context.Context) (*rest.Request, error)
	Name    string
	// FirstEventTimeout, unless it is 0, fails a watch that takes longer to deliver the object.
	FirstEventTimeout time.Duration
	// Backoff separates the watches. It is reset by one that delivered the object and lasted for ResetAfter.
	Backoff    retry.Backoff
	ResetAfter time.Duration
	// Throttled gives the least pause after a 429, and ForbiddenPause that after a 403.
	Throttled      retry.Backoff
	ForbiddenPause time.Duration

	// Changed gets each version of the object, and nil when it is deleted.
	Changed func(*T)
	// Ended gets the reason why a watch failed. It gets nil if the watch had delivered the object, as every watch ends in time.
	Ended func(error)
}

// Run opens one watch after another, until ctx ends.
func (w Watch[T]) Run(ctx context.Context) {
	for pause := time.Duration(0); retry.Sleep(ctx, pause); {
		began := time.Now()
		delivered, err := w.watchOnce(ctx)
		if delivered && time.Since(began) >= w.ResetAfter {
			w.Backoff.Reset()
		}
		pause = max(w.Backoff.Next(nil), w.Throttled.IfThrottled(err))
		if apierrors.IsForbidden(err) {
			pause += w.ForbiddenPause
		}
		if delivered {
			err = nil
		}
		w.Ended(err)
	}
}

// watchOnce always returns an error, which says why the watch ended.
func (w Watch[T]) watchOnce(ctx context.Context) (delivered bool, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request, err := w.Request(ctx)
	if err != nil {
		return false, err
	}
	stopTimeout := func() bool { return false }
	if w.FirstEventTimeout > 0 {
		stopTimeout = time.AfterFunc(w.FirstEventTimeout, cancel).Stop
	}
	defer stopTimeout()
	stream, err := request.Param("watch", "true").Param("resourceVersion", "0").Param("fieldSelector", fields.OneTermEqualSelector("metadata.name", w.Name).String()).
		SetHeader("Accept", runtime.ContentTypeJSON).MaxRetries(0).Stream(ctx)
	if err != nil {
		return false, err
	}
	defer func() { _ = stream.Close() }()
	for events := json.NewDecoder(stream); ; delivered = true {
		object, err := next[T](events)
		if err != nil {
			return delivered, fmt.Errorf("the watch on %s ended: %w", w.Name, err)
		}
		stopTimeout()
		w.Changed(object)
	}
}

// next returns nil for an object that was deleted.
func next[T any](events *json.Decoder) (object *T, _ error) {
	var event metav1.WatchEvent
	if err := events.Decode(&event); err != nil || event.Type == string(watch.Deleted) {
		return nil, err
	}
	if event.Type == string(watch.Error) {
		failure := new(apierrors.StatusError)
		_ = json.Unmarshal(event.Object.Raw, &failure.ErrStatus) // It is a failure even if it cannot be read.
		return nil, failure
	}
	object = new(T)
	return object, json.Unmarshal(event.Object.Raw, object)
}
