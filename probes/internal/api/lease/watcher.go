// Package lease watches a node's heartbeat, but only while it is in doubt.
//
// The kubelet logs a heartbeat that fails, and never one that succeeds. The
// Lease shows both that the harm is real and that it has ended, for one request.
package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/throttle"
)

const (
	maxRenewals = 16
	// firstEventWait is how long a watch may take to give the Lease as it stands.
	firstEventWait               = 10 * time.Second
	minRetryDelay, maxRetryDelay = 5 * time.Second, time.Minute
)

// Watcher is safe for concurrent use.
type Watcher struct {
	client rest.Interface
	node   string
	begin  chan struct{}

	mu sync.Mutex
	// end is nil while no watch runs.
	end    context.CancelFunc
	wanted bool
	lease  facts.Lease
}

// NewWatcher takes a client for any API group. It does nothing until Run.
func NewWatcher(client rest.Interface, node string) *Watcher {
	return &Watcher{client: client, node: node, begin: make(chan struct{}, 1)}
}

// Observe starts or ends the watch. The Lease is warming up until the apiserver answers, and zero while it is not wanted.
func (w *Watcher) Observe(wanted bool) facts.Lease {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.wanted = wanted; wanted {
		select {
		case w.begin <- struct{}{}:
		default: // One is already due.
		}
	} else if w.lease = (facts.Lease{}); w.end != nil {
		w.end()
	}
	return w.lease
}

// Run blocks until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.begin:
		}
		spell, end := context.WithCancel(ctx)
		w.mu.Lock()
		if w.end = end; !w.wanted {
			end()
		}
		w.mu.Unlock()
		throttled := throttle.Backoff{Min: minRetryDelay, Max: maxRetryDelay}
		for delay := minRetryDelay; spell.Err() == nil; delay = min(2*delay, maxRetryDelay) {
			err := w.watch(spell)
			if apierrors.IsForbidden(err) {
				err = fmt.Errorf("the agent needs watch on leases in %s; apply the RBAC in deploy/nodesleuth.yaml: %w", corev1.NamespaceNodeLease, err)
			}
			w.update(spell, func(l *facts.Lease) {
				if l.Health.Working { // Every watch ends. Only the next one can fail.
					l.Health, delay = facts.Health{}, minRetryDelay
				} else {
					l.Health = l.Health.After(err, time.Now())
				}
			})
			select {
			case <-spell.Done():
			case <-time.After(max(wait.Jitter(delay, 0.5), throttled.After(err))):
			}
		}
		end()
	}
}

func (w *Watcher) update(spell context.Context, change func(*facts.Lease)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if spell.Err() == nil {
		change(&w.lease)
	}
}

// watch returns why it ended. It reads JSON, so that the agent needs no scheme for the type.
func (w *Watcher) watch(spell context.Context) error {
	ctx, cancel := context.WithCancel(spell)
	defer cancel()
	silence := time.AfterFunc(firstEventWait, cancel)
	defer silence.Stop()
	stream, err := w.client.Get().AbsPath("/apis/coordination.k8s.io/v1/namespaces", corev1.NamespaceNodeLease, "leases").
		Param("watch", "true").Param("resourceVersion", "0").Param("fieldSelector", fields.OneTermEqualSelector("metadata.name", w.node).String()).
		SetHeader("Accept", runtime.ContentTypeJSON).MaxRetries(0).Stream(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	for events := json.NewDecoder(stream); ; {
		var event struct {
			Type   watch.EventType
			Object struct {
				Spec struct {
					LeaseDurationSeconds int
					RenewTime            metav1.MicroTime
				}
			}
		}
		if err := events.Decode(&event); err != nil {
			return err
		}
		if event.Type != watch.Added && event.Type != watch.Modified {
			return errors.New("the watch on the Lease ended with " + string(event.Type))
		}
		silence.Stop()
		spec := event.Object.Spec
		w.update(spell, func(l *facts.Lease) {
			l.Health, l.Duration = facts.Healthy(), time.Duration(spec.LeaseDurationSeconds)*time.Second
			if !slices.ContainsFunc(l.Renewals, spec.RenewTime.Time.Equal) {
				l.Renewals = slices.Concat(l.Renewals[max(0, len(l.Renewals)+1-maxRenewals):], []time.Time{spec.RenewTime.Time})
			}
		})
	}
}
