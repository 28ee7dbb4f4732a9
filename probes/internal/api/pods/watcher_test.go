package pods

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// After "410 Gone", a reflector left to itself relists from etcd.
func TestARelistIsServedFromTheCache(t *testing.T) {
	var lists atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		query := r.URL.Query()
		if query.Get("fieldSelector") != "spec.nodeName=n1" || query.Has("sendInitialEvents") {
			t.Errorf("asked for %s", r.URL)
		}
		if query.Has("watch") {
			_, _ = fmt.Fprint(w, `{"type": "ERROR", "object": {"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}}`)
			return
		}
		if query.Get("resourceVersion") != "0" || query.Has("limit") {
			t.Errorf("listed with %s", r.URL)
		}
		_, _ = fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "PodList", "metadata": {"resourceVersion": "5"}, "items": [{"metadata": {"name": "list-%d"}}]}`, lists.Add(1))
	}))
	defer server.Close()

	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	client, err := rest.RESTClientFor(&rest.Config{Host: server.URL, APIPath: "/api", ContentConfig: rest.ContentConfig{
		GroupVersion: &corev1.SchemeGroupVersion, NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
	}})
	if err != nil {
		t.Fatal(err)
	}
	watcher := NewWatcher(client, facts.Node{Name: "n1"}, nil)
	if !watcher.Observe().Health.WarmingUp() {
		t.Error("it has an answer before it has asked")
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	running.Go(func() { watcher.Run(ctx) })
	if err := wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		pods := watcher.Observe()
		return pods.Health.Working && len(pods.Items) == 1 && pods.Items[0].Name != "list-1", nil
	}); err != nil {
		t.Errorf("no relist: %+v", watcher.Observe())
	}
}
