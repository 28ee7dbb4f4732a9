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
)

const (
	// In any mendWindow, at most maxMendRequests go to other routes, even if every node of a fleet has the same signs.
	maxMendRequests = 4
	mendWindow      = 10 * time.Minute
	// detourTimeout bounds a list by another route, and roundPause follows the last route.
	detourTimeout = 10 * time.Second
	roundPause    = 30 * time.Second
	// firstLookWait is how long a first list that the node contradicts is held back, for a better one.
	firstLookWait = 5 * time.Second
)

// A Route is a way to an apiserver, on a connection of its own.
type Route interface {
	// Carry makes the client's requests under the context that it returns take this route.
	Carry(context.Context) context.Context
	Close()
	String() string
}

// A detour is a route, and a list by it that is better than the store.
type detour struct {
	route Route
	first *corev1.PodList
}

// mender holds the signs, and what has been tried for them.
type mender struct {
	// routes gives every route afresh, in the order to try them.
	routes func() []Route
	due    chan struct{}
	// Only Run's goroutine uses these.
	untried []Route
	spent   []time.Time
	resting time.Time

	mu    sync.Mutex
	signs signs
	// compared says that the log has been held against a list. Until heldBack, the pods are then warming up.
	compared bool
	heldBack time.Time
	health   facts.Health
}

// Compare holds the watch against the node, and has Run look for a better route if the two differ. It should be called
// every few seconds. Its result is zero unless the watch is known to have stopped, and no route has mended it.
func (w *Watcher) Compare(onNode OnNode, now time.Time) facts.Health {
	seen, m := w.store.watched(now), &w.mender
	m.mu.Lock()
	defer m.mu.Unlock()
	m.signs = m.signs.compare(w.node, onNode, seen, now)
	// An agent that starts on a lagging apiserver would otherwise clear the condition for the pods that it lacks.
	if !m.compared && !seen.listed.IsZero() && !onNode.Log.Health.WarmingUp() {
		if m.compared = true; m.signs.hasten() {
			m.heldBack = now.Add(firstLookWait)
		}
	}
	if m.signs.anyDue(seen.throttled, now) {
		select {
		case m.due <- struct{}{}:
		default: // One is already due.
		}
	} else {
		m.heldBack = time.Time{}
	}
	if proof := m.signs.oldestProof(now); proof == "" {
		m.health = facts.Health{}
	} else {
		m.health = m.health.After(fmt.Errorf("the watch on this node's pods has stopped: %s. No other route has mended it; "+
			"check each apiserver (kubectl get endpoints kubernetes), its etcd, and any proxy on the way", proof), now)
	}
	return m.health
}

// Awaited gives facts.Pods.Awaited, as of the last Compare.
func (w *Watcher) Awaited(now time.Time) (uids []string) {
	w.mender.mu.Lock()
	defer w.mender.mu.Unlock()
	for key, sign := range w.mender.signs.all {
		if key.kind == unknownDir && !sign.innocent && sign.proof != "" && now.Sub(sign.since) < blindAfter {
			uids = append(uids, key.pod.UID)
		}
	}
	return uids
}

func (m *mender) isBlind() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.health.Failure != ""
}

func (m *mender) isHoldingBack(now time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return now.Before(m.heldBack)
}

// awaitDetour returns when a sign has led to a better route, or with nil when ctx ends.
func (w *Watcher) awaitDetour(ctx context.Context) *detour {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-w.mender.due:
		}
		for route := w.nextRoute(time.Now()); route != nil; route = w.nextRoute(time.Now()) {
			if list := w.listBy(ctx, route); list != nil {
				return &detour{route, list}
			}
			route.Close()
		}
	}
}

// nextRoute gives nil unless a sign is due, and both a list and the watch that would follow it can be afforded.
func (w *Watcher) nextRoute(now time.Time) Route {
	m, throttled := &w.mender, w.store.watched(now).throttled
	m.spent = slices.DeleteFunc(m.spent, func(at time.Time) bool { return now.Sub(at) > mendWindow })
	m.mu.Lock()
	// Lesser signs wait for an apiserver that throttles, and leave a list and a watch for proof.
	isDue := m.signs.anyDue(throttled || len(m.spent)+2 >= maxMendRequests, now)
	m.mu.Unlock()
	if !isDue || len(m.spent)+2 > maxMendRequests || now.Before(m.resting) {
		return nil
	}
	if len(m.untried) == 0 {
		m.untried = m.routes()
	}
	next := m.untried[0]
	if m.untried = m.untried[1:]; len(m.untried) == 0 {
		m.resting = now.Add(roundPause)
	}
	return next
}

// listBy gives nil unless the route has a better list. A watch is not simply moved, since an
// apiserver that lags takes one from a version that it has yet to reach, and says nothing.
func (w *Watcher) listBy(ctx context.Context, route Route) *corev1.PodList {
	m := &w.mender
	listing, cancel := context.WithTimeout(route.Carry(ctx), detourTimeout)
	defer cancel()
	list, err := w.list(listing)
	if _, unanswered := errors.AsType[*url.Error](err); unanswered && listing.Err() == nil {
		return nil // It has cost no apiserver anything.
	}
	now := time.Now()
	m.spent = append(m.spent, now)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil || !w.store.isBetteredBy(list, now) {
		m.signs.listed(now)
		return nil
	}
	klog.FromContext(ctx).Info("the watch on pods had fallen behind, and goes on by another route", "by", route.String())
	// The next comparison finds what signs the new list leaves.
	m.spent, m.untried, m.resting = append(m.spent, now), nil, now.Add(signWait)
	return list
}
