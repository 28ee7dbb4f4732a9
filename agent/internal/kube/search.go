package kube

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesleuth/nodesleuth/probes/retry"
)

const (
	// headStart lets the current route win when the apiserver is only slow, so that its watches go on.
	headStart = 2 * time.Second
	stagger   = 500 * time.Millisecond

	// These are the pauses after a search, before jitter. While no route works, they double.
	pauseAfterSuccess = 5 * time.Second
	minRetry          = 2 * time.Second
	maxRetry          = 10 * time.Second
	// pausePerRead is the least pause for each server that a search reached without getting the Node.
	pausePerRead = 5 * time.Second
	// returnAfter is how often the usual route is tried from another, so that a fleet goes back to its load balancer.
	returnAfter = 5 * time.Minute
)

// Addresses are the other ways to an apiserver. Any may be unknown.
type Addresses struct {
	// Node is the name of the agent's Node. A route counts as working only if it can read that Node.
	Node    string
	Service netip.AddrPort
	// Kubelet is the HOST:PORT that the kubelet connects to.
	Kubelet   string
	Endpoints []netip.AddrPort
}

// targets puts the endpoints last, and shuffles them, so that a fleet spreads over them.
func (a Addresses) targets() []target {
	var targets []target
	if a.Service.IsValid() {
		targets = append(targets, target{a.Service.String(), serviceName})
	}
	if host, _, err := net.SplitHostPort(a.Kubelet); err == nil {
		// A gateway that routes by name needs the first. A certificate from another CA for that name needs the second.
		targets = append(targets, target{a.Kubelet, host}, target{a.Kubelet, serviceName})
	}
	for _, i := range rand.Perm(len(a.Endpoints)) {
		if endpoint := (target{a.Endpoints[i].String(), serviceName}); !slices.Contains(targets, endpoint) {
			targets = append(targets, endpoint)
		}
	}
	return targets
}

// Run looks for a working route whenever the current one may have failed. When ctx ends, it closes all connections.
func (t *Transport) Run(ctx context.Context, known func() Addresses) {
	// Only this goroutine changes current and down, so it reads them without the lock.
	defer func() { t.current.close() }()
	t.mu.Lock()
	t.nextRefusal = time.Now()
	t.mu.Unlock()
	for backoff := retry.Doubling(minRetry, maxRetry); ctx.Err() == nil; {
		if !t.down && !t.awaitSearchRequest(ctx, known) {
			continue
		}
		addresses := known()
		routes := t.candidates(addresses)
		winner, failures := race(ctx, routes, addresses.Node)
		failed := checkErrors(failures)
		if winner == nil {
			winner = t.lastResort(failed)
		}
		t.closeAllBut(winner, routes)
		if ctx.Err() != nil {
			return
		}
		t.finishSearch(winner, errors.Join(failures...))
		pause := pauseAfterSuccess
		if t.down {
			pause = max(backoff.Step(), time.Duration(len(failed))*pausePerRead)
		} else {
			backoff = retry.Doubling(minRetry, maxRetry)
		}
		retry.Sleep(ctx, wait.Jitter(pause, 0.5))
		t.mu.Lock()
		t.searchDone = make(chan struct{})
		t.mu.Unlock()
	}
}

// awaitSearchRequest reports whether a search is due. Meanwhile it may go back to the usual route.
func (t *Transport) awaitSearchRequest(ctx context.Context, known func() Addresses) bool {
	var retryUsual <-chan time.Time
	if t.current.target != usual {
		retryUsual = time.After(wait.Jitter(returnAfter, 1))
	}
	select {
	case <-ctx.Done():
	case <-t.searchWanted:
		return true
	case <-retryUsual:
		if home, err := newRoute(t.config, usual); err == nil {
			if home.check(ctx, known().Node) == nil {
				t.use(home)
			} else {
				home.close()
			}
		}
	}
	return false
}

// candidates begins with the current route, and ends with a new one to the same target.
// If that route takes no writes, the endpoints come first instead, and it comes last.
func (t *Transport) candidates(known Addresses) []*route {
	targets := slices.DeleteFunc(append([]target{usual}, known.targets()...), func(to target) bool {
		return to == t.current.target || to.address == t.current.base.Host
	})
	routes := []*route{t.current}
	for _, to := range append(targets, t.current.target) {
		if r, err := newRoute(t.config, to); err != nil {
			t.log.Debug("cannot use a route", zap.Error(err))
		} else {
			routes = append(routes, r)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.takesNoWrites() && len(routes) > 2 {
		t.left, routes = time.Now(), routes[:len(routes)-1] // The new one to the same target has no connection to close.
		slices.Reverse(routes)
	}
	return routes
}

// race returns the first route to serve the Node, if any does. Each starts when the one before has failed or has used up its head start.
func race(ctx context.Context, routes []*route, node string) (winner *route, failures []error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		route *route
		err   error
	}
	outcomes := make(chan outcome, len(routes))
	for started := 0; len(failures) < len(routes); {
		var next <-chan time.Time
		if started < len(routes) {
			r, lead := routes[started], stagger
			if started++; started == 1 {
				lead = headStart
			}
			go func() { outcomes <- outcome{r, r.check(ctx, node)} }()
			next = time.After(lead)
		}
		select {
		case <-next:
		case o := <-outcomes:
			if o.err == nil {
				return o.route, nil
			}
			failures = append(failures, o.err)
		}
	}
	return nil, failures
}

func checkErrors(failures []error) (all []checkError) {
	for _, err := range failures {
		if failed, ok := errors.AsType[checkError](err); ok {
			all = append(all, failed)
		}
	}
	return all
}

// lastResort picks a route that refuses the Node, when no route serves it. The fault is then most likely in the agent's
// permissions or its node name, and the refusal names the fix. A denial on an alternative route does not count:
// credentials may work only at a gateway, and an apiserver that has yet to load its roles denies everyone.
func (t *Transport) lastResort(all []checkError) (found *route) {
	for _, failed := range all {
		switch {
		case !isRefusal(failed.status):
		case failed.route == t.current:
			return t.current
		case failed.route.target == usual, failed.status == http.StatusNotFound:
			found = cmp.Or(found, failed.route)
		}
	}
	return found
}

func (t *Transport) closeAllBut(winner *route, routes []*route) {
	for _, r := range routes {
		if r != winner && r != t.current {
			r.close()
		}
	}
}

// finishSearch ends a search, and releases the requests that wait for it. The winner may be nil.
func (t *Transport) finishSearch(winner *route, err error) {
	switch {
	case winner != nil:
		t.use(winner)
	case !t.down:
		t.log.Error("no route to an apiserver works; the agent goes on diagnosing, and will report when one does", zap.Error(err))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.down = winner == nil
	if t.refused {
		t.refused, t.nextRefusal = false, time.Now().Add(searchGap)
	}
	close(t.searchDone)
	t.searchDone = nil
	select {
	case <-t.searchWanted: // This search has served that request too.
	default:
	}
}

// use closes the old route, which sends its requests in flight to the new one.
func (t *Transport) use(r *route) {
	old := t.current
	if t.down || r.target != old.target {
		t.log.Info("reaching an apiserver", zap.Stringer("by", r), zap.Bool("usual", r.target == usual))
	}
	t.mu.Lock()
	if r != old || t.down {
		t.writesFailing = time.Time{}
	}
	t.current, t.down = r, false
	t.mu.Unlock()
	if r != old {
		old.close()
	}
}
