package readiness

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest/fake"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

func TestSocket(t *testing.T) {
	proc := t.TempDir()
	if Socket(proc, "/run/a.sock").Closed {
		t.Error("a table that cannot be read proves a socket closed")
	}
	if err := os.MkdirAll(filepath.Join(proc, "1/net"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(proc, "1/net/unix"), []byte(`Num       RefCount Protocol Flags    Type St Inode Path
0000000000000000: 00000002 00000000 00010000 0001 01 101 /run/a.sock
0000000000000000: 00000003 00000000 00000000 0001 03 102 /run/b.sock
0000000000000000: 00000003 00000000 00000000 0001 03 103
`), 0o644); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]bool{"/run/a.sock": false, "/var/run/a.sock": false, "/run/b.sock": true, "/run/c.sock": true} {
		if got := Socket(proc, path).Closed; got != want {
			t.Errorf("%s is closed: %t", path, got)
		}
	}
}

func TestNodeIsReadOnlyWhileItIsWanted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const message = "[container runtime is down, container runtime network not ready: NetworkReady=false]"
		scheme, requests, allowed := runtime.NewScheme(), 0, false
		if err := corev1.AddToScheme(scheme); err != nil {
			t.Fatal(err)
		}
		client := &fake.RESTClient{
			GroupVersion: corev1.SchemeGroupVersion, NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
			Client: fake.CreateHTTPClient(func(*http.Request) (*http.Response, error) {
				requests++
				body := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "status": {"conditions": [{"type": "Ready", "status": "False", "message": %q}]}}`, message)
				return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(body))}, nil
			}),
		}
		node := NewProbe(&probe.Env{Node: facts.Node{Name: "n1"}, Wake: func() {}, API: probe.API{Client: client, AllowLookup: func(time.Time) bool { return allowed }}})
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go node.Run(ctx)

		want := func(wanted bool, readiness facts.Readiness, total int) {
			t.Helper()
			var got facts.Readiness
			for range 10 {
				got = node.readiness(wanted, time.Now())
				time.Sleep(4 * time.Second)
				synctest.Wait()
			}
			if got != readiness || requests != total {
				t.Errorf("got %+v after %d requests", got, requests)
			}
		}
		want(true, facts.Readiness{}, 0)
		allowed = true
		want(false, facts.Readiness{}, 0)
		want(true, facts.Readiness{NotReady: true, RuntimeDown: true, NetworkNotReady: true, Message: message}, 1)
		want(false, facts.Readiness{}, 1)
	})
}
