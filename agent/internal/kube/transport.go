package kube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"k8s.io/client-go/rest"
)

// slowAfter is how long a request may go unanswered before its route is in doubt.
const slowAfter = 3 * time.Second

// ErrNoRoute is the error, given at once, of every request while no route works.
var ErrNoRoute = errors.New("no route to an apiserver works")

// Transport sends requests by whichever route to an apiserver works. It may
// send one twice, so all must be idempotent. It is safe for concurrent use.
type Transport struct {
	config  *rest.Config
	log     *zap.Logger
	doubted chan struct{}

	mu      sync.Mutex
	current *route
	down    bool
	// verdict is closed when the next search ends. It is nil while none may begin.
	verdict chan struct{}
}

// NewTransport starts on the route in config, which it does not change. It stays there unless Run runs.
func NewTransport(config *rest.Config, log *zap.Logger) (*Transport, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = "nodesleuth"
	first, err := newRoute(config, usual)
	if err != nil {
		return nil, err
	}
	return &Transport{config: config, log: log, doubted: make(chan struct{}, 1), current: first, verdict: make(chan struct{})}, nil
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
	first, err := t.route()
	if err != nil {
		return nil, err
	}
	response, err := t.send(request, first)
	if !isFailure(ctx, response, err) {
		return response, err
	}

	if verdict := t.doubt(first); verdict != nil {
		select {
		case <-verdict:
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
	return isGatewayError(response)
}

func (t *Transport) route() (*route, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.down {
		return nil, ErrNoRoute
	}
	return t.current, nil
}

// doubt asks for a search, unless r has been given up. It returns nil if there is no verdict to wait for.
func (t *Transport) doubt(r *route) (verdict <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r != t.current || t.down {
		return nil
	}
	select {
	case t.doubted <- struct{}{}:
	default: // One is already due.
	}
	return t.verdict
}

func (t *Transport) send(request *http.Request, by *route) (*http.Response, error) {
	slow := time.AfterFunc(slowAfter, func() { t.doubt(by) })
	response, err := by.send(request)
	slow.Stop()
	if err == nil {
		// At rest there are only watches, and a dead connection shows in their bodies.
		response.Body = &body{ReadCloser: response.Body, broke: func(err error) {
			if isFailure(request.Context(), nil, err) {
				t.doubt(by)
			}
		}}
	}
	return response, err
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

// body tells how a response ended. Either function may be nil.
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
