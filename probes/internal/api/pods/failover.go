package pods

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

const (
	// In any failoverWindow, at most maxFailoverRequests go to other routes, even if every node of a fleet has the same symptoms.
	maxFailoverRequests = 4
	failoverWindow      = 10 * time.Minute
	// detourTimeout bounds a list by another route, and roundPause follows the last route.
	detourTimeout = 10 * time.Second
	roundPause    = 30 * time.Second
	// firstListHold is how long to withhold a first list that the node contradicts, while another route is tried.
	firstListHold = 5 * time.Second
)

// A Route is a way to an apiserver, on a connection of its own.
type Route interface {
	// Carry makes the client's requests under the context that it returns take this route.
	Carry(context.Context) context.Context
	Close()
	String() string
}

// A detour is a route, and a list from it that is newer than the store.
type detour struct {
	route Route
	first *corev1.PodList
}

// failover moves a stalled watch to another route. It holds the symptoms of a stall, and the routes tried for them.
type failover struct {
	// routes gives every route afresh, in the order to try them.
	routes func() []Route
	due    chan struct{}
	// Only Run's goroutine uses these.
	untried     []Route
	requests    []time.Time
	pausedUntil time.Time

	mu       sync.Mutex
	symptoms symptoms
	// compared says that the first list has been compared with the log. If they disagreed, the pods count as warming up until heldBack.
	compared bool
	heldBack time.Time
	health   facts.Health
}

// Compare checks the watch against the node, and has Run look for a better route if the two differ. It should be called
// every few seconds. Its result is zero unless the watch is known to have stopped, and no other route has helped.
func (w *Watcher) Compare(onNode OnNode, now time.Time) facts.Health {
	seen, m := w.store.watched(now), &w.failover
	m.mu.Lock()
	defer m.mu.Unlock()
	m.symptoms = m.symptoms.compare(w.node, onNode, seen, now)
	// An agent that starts on a lagging apiserver would otherwise clear the condition for the pods that it lacks.
	if !m.compared && !seen.listed.IsZero() && !onNode.LogWarmingUp {
		if m.compared = true; m.symptoms.makeDueIfConfirmed() {
			m.heldBack = now.Add(firstListHold)
		}
	}
	if m.symptoms.anyDue(seen.throttled, now) {
		probe.Signal(m.due)
	} else {
		m.heldBack = time.Time{}
	}
	if proof := m.symptoms.oldestProof(now); proof == "" {
		m.health = facts.Health{}
	} else {
		m.health = m.health.After(fmt.Errorf("the watch on this node's pods has stopped: %s. No other route has mended it; "+
			"check each apiserver (kubectl get endpoints kubernetes), its etcd, and any proxy on the way", proof), now)
	}
	return m.health
}

// Awaited gives facts.Pods.Awaited, as of the last Compare.
func (w *Watcher) Awaited(now time.Time) (uids []string) {
	w.failover.mu.Lock()
	defer w.failover.mu.Unlock()
	for key, symptom := range w.failover.symptoms.all {
		if key.kind == unknownDir && !symptom.explained && symptom.proof != "" && now.Sub(symptom.since) < failAfter {
			uids = append(uids, key.pod.UID)
		}
	}
	return uids
}

// isInDoubt reports whether the last comparison found a difference that may yet call for another route.
func (m *failover) isInDoubt() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, symptom := range m.symptoms.all {
		if symptom.isOpen() {
			return true
		}
	}
	return false
}

func (m *failover) hasFailed() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.health.Failure != ""
}

func (m *failover) isHoldingBack(now time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return now.Before(m.heldBack)
}

// awaitDetour returns when a symptom has led to a better route, or with nil when ctx ends.
func (w *Watcher) awaitDetour(ctx context.Context) *detour {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-w.failover.due:
		}
		for route := w.nextRoute(time.Now()); route != nil; route = w.nextRoute(time.Now()) {
			if list := w.listBy(ctx, route); list != nil {
				return &detour{route, list}
			}
			route.Close()
		}
	}
}

// nextRoute gives nil unless a symptom is due, and the limit has room for both a list and the watch that would follow it.
func (w *Watcher) nextRoute(now time.Time) Route {
	m, throttled := &w.failover, w.store.watched(now).throttled
	m.requests = slices.DeleteFunc(m.requests, func(at time.Time) bool { return now.Sub(at) > failoverWindow })
	m.mu.Lock()
	// Only proof may add load to an apiserver that throttles, or use the last list and watch that the limit allows.
	isDue := m.symptoms.anyDue(throttled || len(m.requests)+2 >= maxFailoverRequests, now)
	m.mu.Unlock()
	if !isDue || len(m.requests)+2 > maxFailoverRequests || now.Before(m.pausedUntil) {
		return nil
	}
	if len(m.untried) == 0 {
		m.untried = m.routes()
	}
	next := m.untried[0]
	if m.untried = m.untried[1:]; len(m.untried) == 0 {
		m.pausedUntil = now.Add(roundPause)
	}
	return next
}

// listBy gives nil unless the route has a better list. Moving the watch without a list would not do:
// a lagging apiserver accepts a watch from a version that it has yet to reach, and sends nothing.
func (w *Watcher) listBy(ctx context.Context, route Route) *corev1.PodList {
	m := &w.failover
	listing, cancel := context.WithTimeout(route.Carry(ctx), detourTimeout)
	defer cancel()
	list, err := w.list(listing)
	if _, unanswered := errors.AsType[*url.Error](err); unanswered && listing.Err() == nil {
		return nil // The request reached no apiserver, so it does not count.
	}
	now := time.Now()
	m.requests = append(m.requests, now)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil || !w.store.isOutdatedBy(list, now) {
		m.symptoms.listed(now)
		return nil
	}
	klog.FromContext(ctx).Info("the watch on pods had fallen behind, and goes on by another route", "by", route.String())
	// The pause lets the next comparison drop the symptoms that the new list explains.
	m.requests, m.untried, m.pausedUntil = append(m.requests, now), nil, now.Add(symptomDelay)
	return list
}
