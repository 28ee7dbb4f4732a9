// Package pods keeps one watch, on the pods of one node.
//
// A watch can fall silent on a live connection, so each pass compares it with the node's pod directories and the kubelet's
// log. When they disagree, the pods are listed by another route, in at most 4 requests in 10 minutes. Without SYS_PTRACE
// the directories cannot be read, so a cache that has stopped does not fail the probe.
package pods

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
	"github.com/nodesleuth/nodesleuth/probes/retry"
)

const (
	listTimeout = 30 * time.Second
	retryPause  = 3 * time.Second
	// maxThrottled is short, as findings about pods wait for the watch.
	maxThrottled = 30 * time.Second
	// After maxBehind, a list that is older than the pods already seen is accepted, as etcd may have been restored.
	maxBehind = 30 * time.Minute
)

// State is the facts with their health.
type State struct {
	facts.Pods
	Health facts.Health
}

// Watcher follows the pods bound to a node.
type Watcher struct {
	client   rest.Interface
	node     string
	store    store
	failover failover
}

// NewWatcher takes a client for the core API group. routes gives at least one route to try when the watch stalls.
// The Watcher does nothing until Run.
func NewWatcher(client rest.Interface, node facts.Node, routes func() []Route) *Watcher {
	return &Watcher{client: client, node: node.Name, store: store{booted: node.Booted}, failover: failover{routes: routes, due: make(chan struct{}, 1)}}
}

func (w *Watcher) request(options metav1.ListOptions) *rest.Request {
	options.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", w.node).String()
	return w.client.Get().Resource("pods").VersionedParams(&options, metav1.ParameterCodec).MaxRetries(0)
}

// list asks the apiserver's cache. The reflector's own options would send some relists to etcd, which scans every pod in the cluster.
func (w *Watcher) list(ctx context.Context) (*corev1.PodList, error) {
	var list corev1.PodList
	return &list, w.request(metav1.ListOptions{ResourceVersion: "0"}).Timeout(listTimeout).Do(ctx).Into(&list)
}

// Run blocks until ctx ends. It logs to the logger in ctx.
func (w *Watcher) Run(ctx context.Context) {
	for by := new(detour); by != nil; {
		current := &session{Watcher: w, detour: *by}
		following, stop := context.WithCancel(ctx)
		var running sync.WaitGroup
		running.Go(func() { current.follow(following) })
		by = w.awaitDetour(ctx)
		stop()
		running.Wait()
	}
}

// A session is one reflector. With a detour, it begins with the detour's list and uses that route until it fails.
// Otherwise it uses the same route as the agent's other requests.
type session struct {
	*Watcher
	detour
	left atomic.Bool
}

func (s *session) follow(ctx context.Context) {
	defer s.leaveDetour()
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			if first := s.first; first != nil {
				s.first = nil
				return first, nil
			}
			return s.listCurrent(ctx)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.Watch = true
			stream, err := retryRequest(ctx, s, func(ctx context.Context) (watch.Interface, error) { return s.request(options).Watch(ctx) })
			if err == nil {
				s.store.record(nil)
				s.store.resume(time.Now(), time.Duration(*options.TimeoutSeconds)*time.Second)
			}
			return stream, err
		},
	}
	cache.NewReflectorWithOptions(cache.ToListWatcherWithWatchListSemantics(source, listThenWatch{}),
		&corev1.Pod{}, &s.store, cache.ReflectorOptions{Name: "pods"}).RunWithContext(ctx)
}

// carry sends the requests under ctx by the detour, unless the session has none or has left it.
func (s *session) carry(ctx context.Context) context.Context {
	if s.route == nil || s.left.Load() {
		return ctx
	}
	return s.route.Carry(ctx)
}

// leaveDetour is safe for concurrent use, because a list can outlive its reflector.
func (s *session) leaveDetour() {
	if s.route != nil && !s.left.Swap(true) {
		s.route.Close()
	}
}

// listCurrent lists again while the list is older than the store. A lagging apiserver's list lacks the very pods that wait for it.
func (s *session) listCurrent(ctx context.Context) (runtime.Object, error) {
	for began := time.Now(); ; {
		list, err := retryRequest(ctx, s, s.list)
		if err != nil || !s.store.isAheadOf(list) || time.Since(began) > maxBehind {
			return list, err
		}
		s.leaveDetour()
		if !retry.Sleep(ctx, wait.Jitter(maxThrottled, 1)) {
			return nil, ctx.Err()
		}
	}
}

// retryRequest repeats a request until an apiserver answers with something other than 429.
// The reflector would log each failure, ignore Retry-After, and stay away for up to a minute after an outage.
func retryRequest[T any](ctx context.Context, s *session, request func(context.Context) (T, error)) (T, error) {
	s.store.interrupt(time.Now())
	throttled := retry.NewBackoff(retryPause, maxThrottled)
	for {
		result, err := request(s.carry(ctx))
		if err != nil && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
			s.leaveDetour()
		}
		s.store.setThrottled(apierrors.IsTooManyRequests(err))
		pause := throttled.IfThrottled(err)
		if _, unanswered := errors.AsType[*url.Error](err); unanswered {
			pause = wait.Jitter(retryPause, 1)
		} else if pause == 0 {
			s.noteRefusal(err)
			return result, err
		}
		if !retry.Sleep(ctx, pause) {
			return result, err
		}
	}
}

// listThenWatch turns off streaming lists. An old apiserver never ends one, and a new one may read it from etcd.
type listThenWatch struct{}

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

// noteRefusal fails the probe only for a lack of permission. In an outage, the store keeps the last pods.
func (w *Watcher) noteRefusal(err error) {
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		w.store.record(fmt.Errorf("the agent needs list and watch on pods; apply the RBAC in deploy/nodesleuth.yaml: %w", err))
	}
}

// Observe returns the pods as last seen, which the caller must not change. It is warming up until the first list.
func (w *Watcher) Observe() State {
	if w.failover.isHoldingBack(time.Now()) {
		return State{}
	}
	return w.store.snapshot()
}

// List asks the apiserver's cache once. It does not need the watch, and does not change it.
func (w *Watcher) List(ctx context.Context) (listed facts.Pods, _ facts.Health) {
	list, err := w.list(ctx)
	for i := range list.Items {
		listed.Items = append(listed.Items, objects.PodOnNode(&list.Items[i], w.store.booted))
	}
	return listed, facts.Health{}.After(err, time.Now())
}

// IsStale reports whether the pods may have changed unseen, as the watch is broken, has stopped or is catching up.
func (w *Watcher) IsStale(now time.Time) bool { return w.store.isStale(now) || w.failover.hasFailed() }
