// Package lease watches a node's Lease, but only while the kubelet's heartbeat may be failing.
//
// The kubelet logs a heartbeat that fails, and never one that succeeds. The
// Lease shows both that the failure is real and that it has ended, for one request.
package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/objectwatch"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/retry"
)

const (
	maxRenewals = 16
	// firstEventWait is how long a watch may take to give the Lease as it stands.
	firstEventWait               = 10 * time.Second
	minRetryDelay, maxRetryDelay = 5 * time.Second, time.Minute
)

// State is the facts with their health.
type State struct {
	facts.Lease
	Health facts.Health
}

// Watcher is safe for concurrent use.
type Watcher struct {
	client rest.Interface
	node   string
	begin  chan struct{}

	mu sync.Mutex
	// end stops the latest watch. It is nil before the first.
	end    context.CancelFunc
	wanted bool
	lease  State
}

// NewWatcher takes a client for any API group. It does nothing until Run.
func NewWatcher(client rest.Interface, node string) *Watcher {
	return &Watcher{client: client, node: node, begin: make(chan struct{}, 1)}
}

// Observe starts or ends the watch. The Lease is warming up until the apiserver answers, and zero while it is not wanted.
func (w *Watcher) Observe(wanted bool) State {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.wanted = wanted; wanted {
		probe.Signal(w.begin)
	} else if w.lease = (State{}); w.end != nil {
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
		watching, end := context.WithCancel(ctx)
		w.mu.Lock()
		if w.end = end; !w.wanted {
			end()
		}
		w.mu.Unlock()
		w.watch(watching)
	}
}

// leaseObject is the part of a Lease that the probe reads.
type leaseObject struct {
	Spec struct {
		LeaseDurationSeconds int
		RenewTime            metav1.MicroTime
	}
}

// watch blocks until ctx ends.
func (w *Watcher) watch(ctx context.Context) {
	update := func(change func(*State)) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if ctx.Err() == nil {
			change(&w.lease)
		}
	}
	backoff := retry.NewBackoff(minRetryDelay, maxRetryDelay)
	objectwatch.Watch[leaseObject]{
		Request: func(context.Context) (*rest.Request, error) {
			return w.client.Get().AbsPath("/apis/coordination.k8s.io/v1/namespaces", corev1.NamespaceNodeLease, "leases"), nil
		},
		Name: w.node, FirstEventTimeout: firstEventWait, Backoff: backoff, Throttled: backoff,
		Changed: func(object *leaseObject) { update(func(l *State) { recordRenewal(l, object) }) },
		Ended:   func(err error) { update(func(l *State) { recordEnd(l, err) }) },
	}.Run(ctx)
}

func recordRenewal(l *State, object *leaseObject) {
	if object == nil {
		l.Health = l.Health.After(errors.New("the node's Lease has been deleted"), time.Now())
		return
	}
	l.Health, l.Duration = facts.Healthy(), time.Duration(object.Spec.LeaseDurationSeconds)*time.Second
	if renewed := object.Spec.RenewTime.Time; !slices.ContainsFunc(l.Renewals, renewed.Equal) {
		l.Renewals = slices.Concat(l.Renewals[max(0, len(l.Renewals)+1-maxRenewals):], []time.Time{renewed})
	}
}

func recordEnd(l *State, err error) {
	if apierrors.IsForbidden(err) {
		err = fmt.Errorf("the agent needs watch on leases in %s; apply the RBAC in deploy/nodesleuth.yaml: %w", corev1.NamespaceNodeLease, err)
	}
	if l.Health = l.Health.After(err, time.Now()); err == nil {
		l.Health = facts.Health{} // Renewals go unseen until the next watch.
	}
}
