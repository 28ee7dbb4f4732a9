package kube

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"

	"go.uber.org/zap"
)

// errDetour stands for any failure to get an answer. client-go would take a timeout or a reset for a watch that has ended.
var errDetour = errors.New("the detour does not lead to an apiserver")

// A Detour sends some requests to one address, while all others keep the current route. Its requests share a
// connection, and so reach one apiserver, even through a load balancer. It is safe for concurrent use.
type Detour struct {
	to target

	mu    sync.Mutex
	route *route
}

// Detours returns one for each way to an apiserver. The endpoints come first, as each is sure to be another apiserver.
func (a Addresses) Detours() (detours []*Detour) {
	targets := slices.Insert(a.targets(), 0, usual)
	slices.Reverse(targets)
	for _, to := range targets {
		detours = append(detours, &Detour{to: to})
	}
	return detours
}

type detourKey struct{}

// Carry makes the requests under the context that it returns take the detour.
func (d *Detour) Carry(ctx context.Context) context.Context {
	return context.WithValue(ctx, detourKey{}, d)
}

// Close ends its connections.
func (d *Detour) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.route != nil {
		d.route.close()
	}
}

func (d *Detour) String() string { return cmp.Or(d.to.address, "the usual address") }

func (d *Detour) open(t *Transport) (_ *route, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.route == nil {
		d.route, err = newRoute(t.config, d.to)
	}
	return d.route, err
}

func (t *Transport) sendBy(detour *Detour, request *http.Request) (response *http.Response, _ error) {
	by, err := detour.open(t)
	if err == nil {
		response, err = by.send(request)
	}
	if err != nil {
		t.log.Debug("a detour failed", zap.Stringer("to", detour), zap.Error(err))
		return nil, errDetour
	}
	return response, nil
}
