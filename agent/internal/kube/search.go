package kube

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// headStart lets the current route win when the apiserver is only slow, so that its watches go on.
	headStart = 2 * time.Second
	stagger   = 500 * time.Millisecond

	// These are the pauses after a search, before jitter. While no route works, they double.
	restAfterSuccess = 5 * time.Second
	minRetry         = 2 * time.Second
	maxRetry         = 10 * time.Second
	// returnAfter is how often the usual route is tried from another, so that a fleet goes back to its load balancer.
	returnAfter = 5 * time.Minute
)

// Addresses are the other ways to an apiserver. Any may be unknown.
type Addresses struct {
	// Node names the agent's own, which a route must give to count as working.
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

// Run looks for a working route whenever the current one is in doubt. When ctx ends, it closes all connections.
func (t *Transport) Run(ctx context.Context, known func() Addresses) {
	// Only this goroutine changes current and down, so it reads them without the lock.
	defer func() { t.current.close() }()
	for retry := minRetry; ctx.Err() == nil; {
		if !t.down && !t.awaitDoubt(ctx) {
			continue
		}
		winner, err := t.race(ctx, t.candidates(known()))
		if ctx.Err() != nil {
			return
		}
		t.settle(winner, err)
		pause := restAfterSuccess
		if t.down {
			pause, retry = retry, min(2*retry, maxRetry)
		} else {
			retry = minRetry
		}
		select {
		case <-ctx.Done():
		case <-time.After(wait.Jitter(pause, 0.5)):
		}
		t.mu.Lock()
		t.verdict = make(chan struct{})
		t.mu.Unlock()
	}
}

// awaitDoubt reports whether a search is due. Meanwhile it may go back to the usual route.
func (t *Transport) awaitDoubt(ctx context.Context) bool {
	var homeward <-chan time.Time
	if t.current.target != usual {
		homeward = time.After(wait.Jitter(returnAfter, 1))
	}
	select {
	case <-ctx.Done():
	case <-t.doubted:
		return true
	case <-homeward:
		if home, err := newRoute(t.config, usual); err == nil {
			if _, err := t.race(ctx, []*route{home}); err == nil {
				t.use(home)
			}
		}
	}
	return false
}

// candidates begins with the current route, and ends with a new one to the same target.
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
	return routes
}

// race returns the first route to answer, and closes the other new ones. Each
// starts when the one before has failed or had its time.
func (t *Transport) race(ctx context.Context, routes []*route) (winner *route, err error) {
	defer func() {
		for _, r := range routes {
			if r != winner && r != t.current {
				r.close()
			}
		}
	}()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		route *route
		err   error
	}
	outcomes := make(chan outcome, len(routes))
	var failures []error
	for started := 0; len(failures) < len(routes); {
		var next <-chan time.Time
		if started < len(routes) {
			r, lead := routes[started], stagger
			if started++; started == 1 {
				lead = headStart
			}
			go func() { outcomes <- outcome{r, r.check(ctx)} }()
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
	return nil, errors.Join(failures...)
}

// settle ends a search, and releases the requests that wait for it.
func (t *Transport) settle(winner *route, err error) {
	switch {
	case err == nil:
		t.use(winner)
	case !t.down:
		t.log.Error("no route to an apiserver works; the agent goes on diagnosing, and will report when one does", zap.Error(err))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.down = err != nil
	close(t.verdict)
	t.verdict = nil
	select {
	case <-t.doubted: // This search has answered it.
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
	t.current, t.down = r, false
	t.mu.Unlock()
	if r != old {
		old.close()
	}
}
