package pods

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// flakyServer has one pod, and hands over each watch that it opens.
type flakyServer struct {
	down, behind atomic.Bool
	// retryAfter makes it answer 429, which it counts, unless it is 0.
	retryAfter, refused atomic.Int32
	watches             chan io.Closer
}

func (s *flakyServer) RoundTrip(request *http.Request) (*http.Response, error) {
	if s.down.Load() {
		return nil, errors.New("no route")
	}
	if seconds := s.retryAfter.Load(); seconds != 0 {
		s.refused.Add(1)
		return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {fmt.Sprint(seconds)}}, Body: http.NoBody}, nil
	}
	body := io.NopCloser(strings.NewReader(`{"apiVersion": "v1", "kind": "PodList", "metadata": {"resourceVersion": "5"}, "items": [{"metadata": {"name": "a", "resourceVersion": "5"}}]}`))
	if s.behind.Load() {
		body = io.NopCloser(strings.NewReader(`{"apiVersion": "v1", "kind": "PodList", "metadata": {"resourceVersion": "4"}}`))
	}
	if request.URL.Query().Has("watch") {
		reader, writer := io.Pipe()
		body = reader
		s.watches <- writer
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: body}, nil
}

func newFlakyServer(t *testing.T) (*flakyServer, *Watcher) {
	t.Helper()
	server := &flakyServer{watches: make(chan io.Closer, 1)}
	return server, NewWatcher(clientOf(t, server), facts.Node{Name: "n1"}, nil)
}

func clientOf(t *testing.T, server http.RoundTripper) rest.Interface {
	t.Helper()
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	client, err := rest.RESTClientFor(&rest.Config{Host: "http://cluster.invalid", Transport: server, ContentConfig: rest.ContentConfig{
		GroupVersion: &corev1.SchemeGroupVersion, NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
	}})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestThePodsStandButAreStaleInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, watcher := newFlakyServer(t)
		want := func(when string, after time.Duration, stale bool) {
			t.Helper()
			time.Sleep(after)
			if pods := watcher.Observe(); watcher.IsStale(time.Now()) != stale || !pods.Health.Working || len(pods.Items) != 1 {
				t.Errorf("%s: stale is %t, with %+v", when, !stale, pods)
			}
		}
		go watcher.Run(t.Context())
		want("at rest", time.Minute, false)
		_ = (<-server.watches).Close()
		want("after a watch has run its time", time.Second, false)

		time.Sleep(time.Minute)
		server.down.Store(true)
		_ = (<-server.watches).Close()
		want("in an outage", time.Hour, true)

		server.down.Store(false)
		back := time.Now()
		if <-server.watches; time.Since(back) > 2*retryPause {
			t.Errorf("it watched again only after %v", time.Since(back))
		}
		want("while it catches up", time.Second, true)
		want("afterwards", catchUp, false)
	})
}

func TestALaggingCacheDoesNotTakeThePodsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, watcher := newFlakyServer(t)
		go watcher.Run(t.Context())
		watch := <-server.watches
		server.behind.Store(true)
		_ = watch.Close() // One that ends at once gives way to a list.

		time.Sleep(maxBehind)
		if pods := watcher.Observe(); len(pods.Items) != 1 || !watcher.IsStale(time.Now()) {
			t.Errorf("in the lag, got %+v", pods)
		}
		if <-server.watches; len(watcher.Observe().Items) != 0 {
			t.Errorf("for a restored etcd, got %+v", watcher.Observe())
		}
	})
}

func TestTheListAndTheWatchBackOffOn429(t *testing.T) {
	for retryAfter, most := range map[int32]int32{1: 24, 120: 6} {
		synctest.Test(t, func(t *testing.T) {
			server, watcher := newFlakyServer(t)
			wantFew := func(verb string) io.Closer {
				t.Helper()
				time.Sleep(10 * time.Minute)
				if got := server.refused.Swap(0); got == 0 || got > most || !watcher.IsStale(time.Now()) {
					t.Errorf("with Retry-After %d, the %s was sent %d times in 10 minutes", retryAfter, verb, got)
				}
				server.retryAfter.Store(0)
				return <-server.watches
			}
			server.retryAfter.Store(retryAfter)
			go watcher.Run(t.Context())
			watch := wantFew("list")

			time.Sleep(time.Minute)
			server.retryAfter.Store(retryAfter)
			_ = watch.Close()
			wantFew("watch")
		})
	}
}
