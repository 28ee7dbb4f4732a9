package kube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"k8s.io/client-go/rest"
)

const (
	// slowAfter is how long a request may go unanswered before it sets off a search.
	slowAfter = 3 * time.Second
	// searchGap spaces out the searches that refusals and failing writes set off, as their cause is most often on every route.
	searchGap = 5 * time.Minute
	// maxWriteFailure is how long a route that gives the Node may fail every patch of it.
	maxWriteFailure = 30 * time.Second
)

// ErrNoRoute is the error, given at once, of every request while no route works.
var ErrNoRoute = errors.New("no route to an apiserver works")

// Transport sends requests by whichever route to an apiserver works. It may
// send one twice, so all must be idempotent. It is safe for concurrent use.
type Transport struct {
	config       *rest.Config
	log          *zap.Logger
	searchWanted chan struct{}

	mu      sync.Mutex
	current *route
	down    bool
	// searchDone is closed when the next search ends. It is nil while none may begin.
	searchDone chan struct{}
	// nextRefusal is the earliest time at which a refusal sets off a search. It is zero unless Run runs.
	// refused says that such a search has yet to end.
	nextRefusal time.Time
	refused     bool
	// writesFailing is since when the current route has failed every patch of the Node. left is when a route was last given up for that.
	writesFailing, left time.Time
}

// NewTransport starts on the route in config, which it does not change. It stays there unless Run runs.
func NewTransport(config *rest.Config, log *zap.Logger) (*Transport, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = "nodesleuth"
	first, err := newRoute(config, usual)
	if err != nil {
		return nil, err
	}
	return &Transport{config: config, log: log, searchWanted: make(chan struct{}, 1), current: first, searchDone: make(chan struct{})}, nil
}

type endpointKey struct{}

// ToEndpoint makes the requests under ctx go to one apiserver and no other, each on a connection of its own.
func ToEndpoint(ctx context.Context, endpoint netip.AddrPort) context.Context {
	return context.WithValue(ctx, endpointKey{}, endpoint)
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.GetBody != nil && request.Body != nil {
		defer func() { _ = request.Body.Close() }() // Each route reads a copy.
	}
	ctx := request.Context()
	if endpoint, ok := ctx.Value(endpointKey{}).(netip.AddrPort); ok {
		return t.sendOnce(request, target{endpoint.String(), serviceName})
	}
	if detour, ok := ctx.Value(detourKey{}).(*Detour); ok {
		return t.sendBy(detour, request)
	}
	first, err := t.route()
	if err != nil {
		return nil, err
	}
	response, err := t.send(request, first)
	if !isFailure(ctx, response, err) && (err != nil || !t.isSuspectRefusal(first, request, response)) {
		return response, err
	}

	if searchDone := t.requestSearch(first); searchDone != nil {
		select {
		case <-searchDone:
		case <-ctx.Done():
		}
	}
	second, noRoute := t.route()
	canRepeat := ctx.Err() == nil && (request.Body == nil || request.GetBody != nil)
	if noRoute == nil && (!canRepeat || (second == first && err == nil)) {
		return response, err
	}
	if response != nil {
		_ = response.Body.Close()
	}
	if noRoute != nil {
		return nil, noRoute
	}
	return t.send(request, second)
}

// isFailure reports whether the route may be to blame.
func isFailure(ctx context.Context, response *http.Response, err error) bool {
	if err != nil {
		return !errors.Is(ctx.Err(), context.Canceled)
	}
	return response.StatusCode >= http.StatusInternalServerError
}

// isSuspectRefusal reports whether the Node or its pods were refused, and it is time to see whether another route gives them.
func (t *Transport) isSuspectRefusal(by *route, request *http.Request, response *http.Response) bool {
	if path := request.URL.Path; !isRefusal(response.StatusCode) || (!strings.Contains(path, nodesPath) && !strings.HasSuffix(path, podsPath)) {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if by != t.current {
		return true
	}
	t.refused = !t.nextRefusal.IsZero() && !time.Now().Before(t.nextRefusal)
	return t.refused
}

func (t *Transport) route() (*route, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.down {
		return nil, ErrNoRoute
	}
	return t.current, nil
}

// requestSearch asks for a search, unless r has been given up. It returns nil if there is no search to wait for.
func (t *Transport) requestSearch(r *route) (searchDone <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r != t.current || t.down {
		return nil
	}
	select {
	case t.searchWanted <- struct{}{}:
	default: // One is already due.
	}
	return t.searchDone
}

func (t *Transport) send(request *http.Request, by *route) (*http.Response, error) {
	slow := time.AfterFunc(slowAfter, func() { t.requestSearch(by) })
	response, err := by.send(request)
	slow.Stop()
	if request.Method == http.MethodPatch && strings.Contains(request.URL.Path, nodesPath) {
		t.noteWrite(by, isFailure(request.Context(), response, err) || (err == nil && isRefusal(response.StatusCode)))
	}
	if err == nil {
		// At rest there are only watches, and a dead connection shows in their bodies.
		response.Body = &body{ReadCloser: response.Body, broke: func(err error) {
			if isFailure(request.Context(), nil, err) {
				t.requestSearch(by)
			}
		}}
	}
	return response, err
}

func (t *Transport) noteWrite(by *route, failed bool) {
	t.mu.Lock()
	switch {
	case by != t.current:
	case !failed:
		t.writesFailing = time.Time{}
	case t.writesFailing.IsZero():
		t.writesFailing = time.Now()
	}
	leave := t.takesNoWrites()
	t.mu.Unlock()
	if leave {
		t.requestSearch(by)
	}
}

// takesNoWrites reports whether it is time to leave the current route, though it may serve reads. It needs t.mu.
func (t *Transport) takesNoWrites() bool {
	return !t.writesFailing.IsZero() && time.Since(t.writesFailing) >= maxWriteFailure && time.Since(t.left) >= searchGap
}

func (t *Transport) sendOnce(request *http.Request, to target) (*http.Response, error) {
	direct, err := newRoute(t.config, to)
	if err != nil {
		return nil, err
	}
	response, err := direct.send(request)
	if err != nil {
		direct.close()
		return nil, err
	}
	response.Body = &body{ReadCloser: response.Body, done: direct.close}
	return response, nil
}

// body reports how a response ended. Either function may be nil.
type body struct {
	io.ReadCloser
	broke  func(error)
	done   func()
	closed atomic.Bool
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && !b.closed.Load() && b.broke != nil {
		b.broke(err)
	}
	return n, err
}

func (b *body) Close() error {
	b.closed.Store(true)
	if b.done != nil {
		defer b.done()
	}
	return b.ReadCloser.Close()
}
