package pods

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

type change struct {
	Type   watch.EventType `json:"type"`
	Object corev1.Pod      `json:"object"`
}

// apiserver is a cache of the cluster's changes, and the route to it.
type apiserver struct {
	// Its cache stops at frozenAt changes, unless that is 0. stalled holds back all of a watch, its end too.
	frozenAt             int
	stalled, unreachable bool
}

type routeKey struct{}

func (a *apiserver) Carry(ctx context.Context) context.Context {
	return context.WithValue(ctx, routeKey{}, a)
}
func (a *apiserver) Close()         {}
func (a *apiserver) String() string { return "an apiserver" }

// cluster is a node, and apiservers of which the first is on the usual route.
type cluster struct {
	t       *testing.T
	watcher *Watcher
	onNode  OnNode
	// blind is the last result of Compare.
	blind facts.Health

	mu        sync.Mutex
	servers   []*apiserver
	changes   []change
	bookmarks bool
	// detoured counts the requests that reached an apiserver by another route.
	detoured int
}

func refOf(name string) facts.PodRef {
	return facts.PodRef{Namespace: "shop", Name: name, UID: fmt.Sprintf("%08s-0000-4000-8000-000000000000", name)}
}

func inCluster(t *testing.T, servers int, test func(*cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, bookmarks: true, onNode: OnNode{HostRoot: t.TempDir(), KubeletDir: t.TempDir()}}
		for range servers {
			c.servers = append(c.servers, new(apiserver))
		}
		c.watcher = NewWatcher(clientOf(t, c), facts.Node{Name: "n1"}, func() (routes []Route) {
			for _, server := range c.servers {
				routes = append(routes, server)
			}
			return routes
		})
		c.create("old")
		test(c)
	})
}

func (c *cluster) start() {
	go c.watcher.Run(c.t.Context())
	synctest.Wait()
}

func (c *cluster) with(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

func (c *cluster) freeze(servers ...int) {
	c.with(func() {
		for _, i := range servers {
			c.servers[i].frozenAt = len(c.changes)
		}
	})
}

func (c *cluster) change(kind watch.EventType, name string) {
	c.with(func() {
		ref := refOf(name)
		c.changes = append(c.changes, change{kind, podAt(len(c.changes) + 1)})
		pod := &c.changes[len(c.changes)-1].Object
		pod.Namespace, pod.Name, pod.UID = ref.Namespace, ref.Name, types.UID(ref.UID)
	})
}

func podAt(version int) corev1.Pod {
	return corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: metav1.ObjectMeta{ResourceVersion: strconv.Itoa(version)}}
}

func (c *cluster) mkdir(elements ...string) {
	if err := os.MkdirAll(filepath.Join(elements...), 0o700); err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) takeOn(uid string) { c.mkdir(c.onNode.KubeletDir, "pods", uid) }

func (c *cluster) create(name string) {
	c.change(watch.Added, name)
	c.takeOn(refOf(name).UID)
}

// complain has the kubelet repeat a line about a pod from now on.
func (c *cluster) complain(kind facts.SignalKind, pod facts.PodRef) {
	c.onNode.Log.Series = append(c.onNode.Log.Series, facts.Series{Signal: facts.Signal{Kind: kind, Pod: pod}})
}

// run is the agent's loop.
func (c *cluster) run(duration time.Duration) {
	for end := time.Now().Add(duration); time.Now().Before(end); time.Sleep(4 * time.Second) {
		for i := range c.onNode.Log.Series {
			c.onNode.Log.Series[i].Time = time.Now()
		}
		c.blind = c.watcher.Compare(c.onNode, time.Now())
	}
}

// want takes the pods that the watch shows, and part of its failure, if it should have one.
func (c *cluster) want(failure string, names ...string) {
	c.t.Helper()
	pods := c.watcher.Observe()
	if !slices.EqualFunc(pods.Items, names, func(pod facts.Pod, name string) bool { return pod.Name == name }) {
		c.t.Errorf("got the pods %v, want %q", pods.Items, names)
	}
	if failure != "" && !c.watcher.IsStale(time.Now()) {
		c.t.Error("the pods are not stale")
	}
	if (failure == "") != (c.blind.Failure == "") || !strings.Contains(c.blind.Failure, failure) {
		c.t.Errorf("got the failure %q, want %q", c.blind.Failure, failure)
	}
}

func (c *cluster) wantDetoured(want int) {
	c.t.Helper()
	c.with(func() {
		if c.detoured != want {
			c.t.Errorf("%d requests took another route, want %d", c.detoured, want)
		}
	})
}

// cached needs c.mu.
func (c *cluster) cached(server *apiserver) []change {
	if server.frozenAt > 0 {
		return c.changes[:server.frozenAt]
	}
	return c.changes
}

func (c *cluster) RoundTrip(request *http.Request) (*http.Response, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	server, isDetour := request.Context().Value(routeKey{}).(*apiserver)
	if !isDetour {
		server = c.servers[0]
	}
	if server.unreachable {
		return nil, errors.New("no route")
	}
	if isDetour {
		c.detoured++
	}
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}}
	if request.URL.Query().Has("watch") {
		reader, writer := io.Pipe()
		response.Body = reader
		go func() { _ = writer.CloseWithError(c.stream(request, server, isDetour, json.NewEncoder(writer))) }()
		return response, nil
	}
	list := corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(len(c.cached(server)))}}
	for _, change := range c.cached(server) {
		if list.Items = slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.UID == change.Object.UID }); change.Type != watch.Deleted {
			list.Items = append(list.Items, change.Object)
		}
	}
	body, err := json.Marshal(list)
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, err
}

// stream stalls only on the usual route's connection.
func (c *cluster) stream(request *http.Request, server *apiserver, isDetour bool, to *json.Encoder) error {
	version, _ := strconv.Atoi(request.URL.Query().Get("resourceVersion"))
	timeout, _ := strconv.Atoi(request.URL.Query().Get("timeoutSeconds"))
	for second := 1; ; second++ {
		select {
		case <-request.Context().Done():
			return request.Context().Err()
		case <-time.After(time.Second):
		}
		var due []change
		var over bool
		c.with(func() {
			if cached := c.cached(server); !server.stalled || isDetour {
				due = slices.Clone(cached[min(version, len(cached)):])
				if version, over = version+len(due), second >= timeout || server.unreachable; c.bookmarks && second%60 == 0 {
					due = append(due, change{watch.Bookmark, podAt(version)})
				}
			}
		})
		for _, change := range due {
			if err := to.Encode(change); err != nil {
				return err
			}
		}
		if over {
			return nil
		}
	}
}
