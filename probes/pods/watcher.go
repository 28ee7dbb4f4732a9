// Package pods keeps one watch, on the pods of one node.
package pods

import (
	"context"
	"errors"
	"fmt"
	"net/url"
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
	"github.com/nodesleuth/nodesleuth/probes/internal/throttle"
)

const (
	listTimeout = 30 * time.Second
	retryPause  = 3 * time.Second
	// maxThrottled is short, as findings about pods wait for the watch.
	maxThrottled = 30 * time.Second
	// After maxBehind, a list that is older than what was seen is taken for that of a restored etcd.
	maxBehind = 30 * time.Minute
)

// Watcher follows the pods bound to a node.
type Watcher struct {
	store     store
	reflector *cache.Reflector
	request   func(metav1.ListOptions) *rest.Request
}

// NewWatcher takes a client for the core API group. It does nothing until Run.
func NewWatcher(client rest.Interface, node facts.Node) *Watcher {
	w := &Watcher{store: store{booted: node.Booted}}
	request := func(options metav1.ListOptions) *rest.Request {
		options.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", node.Name).String()
		return client.Get().Resource("pods").VersionedParams(&options, metav1.ParameterCodec).MaxRetries(0)
	}
	w.request = request
	source := &cache.ListWatch{
		// The reflector's own options would send some relists to etcd, which scans every pod in the cluster.
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return w.listCurrent(ctx)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.Watch = true
			stream, err := persist(ctx, w, func() (watch.Interface, error) { return request(options).Watch(ctx) })
			if err == nil {
				w.store.record(nil)
				w.store.resume(time.Now())
			}
			return stream, err
		},
	}
	w.reflector = cache.NewReflectorWithOptions(
		cache.ToListWatcherWithWatchListSemantics(source, listThenWatch{}), &corev1.Pod{}, &w.store, cache.ReflectorOptions{Name: "pods"})
	return w
}

// listCurrent waits out a lagging apiserver, whose cache lacks the very pods that its lag holds up.
func (w *Watcher) listCurrent(ctx context.Context) (runtime.Object, error) {
	for began := time.Now(); ; {
		list, err := persist(ctx, w, func() (runtime.Object, error) {
			return w.request(metav1.ListOptions{ResourceVersion: "0"}).Timeout(listTimeout).Do(ctx).Get()
		})
		if err != nil || !w.store.isAheadOf(list) || time.Since(began) > maxBehind {
			return list, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(wait.Jitter(maxThrottled, 1)):
		}
	}
}

// persist repeats a request until an apiserver takes it. The reflector would log each
// failure, ignore Retry-After, and stay away for up to a minute after an outage.
func persist[T any](ctx context.Context, w *Watcher, request func() (T, error)) (T, error) {
	w.store.interrupt(time.Now())
	throttled := throttle.Backoff{Min: retryPause, Max: maxThrottled}
	for {
		result, err := request()
		pause := throttled.After(err)
		if _, unanswered := errors.AsType[*url.Error](err); unanswered {
			pause = wait.Jitter(retryPause, 1)
		} else if pause == 0 {
			w.noteRefusal(err)
			return result, err
		}
		select {
		case <-ctx.Done():
			return result, err
		case <-time.After(pause):
		}
	}
}

// listThenWatch turns off streaming lists. An old apiserver never ends one, and a new one may read it from etcd.
type listThenWatch struct{}

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

// noteRefusal fails the probe only for what waiting will not cure. Through an outage, the last pods stand.
func (w *Watcher) noteRefusal(err error) {
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		w.store.record(fmt.Errorf("the agent needs list and watch on pods; apply the RBAC in deploy/nodesleuth.yaml: %w", err))
	}
}

// Run blocks until ctx ends. It logs to the logger in ctx.
func (w *Watcher) Run(ctx context.Context) { w.reflector.RunWithContext(ctx) }

// Observe returns the pods as last seen, which the caller must not change. It is warming up until the first list.
func (w *Watcher) Observe() facts.Pods { return w.store.snapshot() }

// List asks the apiserver's cache once, apart from the watch.
func (w *Watcher) List(ctx context.Context) facts.Pods {
	var list corev1.PodList
	err := w.request(metav1.ListOptions{ResourceVersion: "0"}).Do(ctx).Into(&list)
	listed := facts.Pods{Health: facts.Health{}.After(err, time.Now())}
	for i := range list.Items {
		listed.Items = append(listed.Items, reduce(&list.Items[i], w.store.booted))
	}
	return listed
}

// IsStale reports whether the pods may have changed unseen, as the watch is broken or is catching up.
func (w *Watcher) IsStale(now time.Time) bool { return w.store.isStale(now) }
