package serve

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesleuth/nodesleuth/agent/state"
)

type source struct{}

func (source) Node(context.Context) (state.Node, error) { return state.Node{Node: "worker-1"}, nil }

func (source) Hold(_ context.Context, volume state.VolumeQuery) (state.Hold, error) {
	if volume.Name == "early" {
		return state.Hold{}, errors.New("still starting")
	}
	return state.Hold{Volume: volume.Name, Because: []string{volume.Handle}}, nil
}

func TestRequests(t *testing.T) {
	const local = "http://localhost:4000"
	for _, c := range []struct {
		method, url, header, value string
		status                     int
		body                       string
	}{
		{"GET", local + "/v1/node", "", "", 200, `"node":"worker-1"`},
		{"GET", "http://127.0.0.1/v1/node", "Sec-Fetch-Site", "none", 200, "worker-1"},
		{"GET", "http://[::1]:1/v1/hold?name=pv&handle=a%2Fb", "", "", 200, `"because":["a/b"]`},
		{"GET", local + "/v1/hold?name=early", "", "", 503, "still starting"},
		{"GET", local + "/v1/hold", "", "", 400, "name"},
		{"GET", local + "/v1/hold?name=../x", "", "", 400, "name"},
		{"GET", local + "/", "", "", 404, "/v1/node"},
		{"POST", local + "/v1/node", "", "", 405, "read-only"},
		{"GET", "http://rebound.invalid:20261/v1/node", "", "", 403, "localhost"},
		{"GET", "http://localhost.invalid/v1/node", "", "", 403, "localhost"},
		{"GET", local + "/v1/node", "Origin", "http://page.invalid", 403, "web page"},
		{"GET", local + "/v1/hold?name=pv", "Sec-Fetch-Site", "cross-site", 403, "web page"},
	} {
		request, response := httptest.NewRequestWithContext(t.Context(), c.method, c.url, nil), httptest.NewRecorder()
		if c.header != "" {
			request.Header.Set(c.header, c.value)
		}
		handler{source{}}.ServeHTTP(response, request)
		if response.Code != c.status || !strings.Contains(response.Body.String(), c.body) {
			t.Errorf("%+v: got %d %s", c, response.Code, response.Body)
		}
	}
}

func TestATakenPortIsTriedAgain(t *testing.T) {
	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	core, logs := observer.New(zap.InfoLevel)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { Run(t.Context(), taken.Addr().(*net.TCPAddr).Port, source{}, zap.New(core)) })
	awaitLog := func(text string) {
		t.Helper()
		if err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
			return logs.FilterMessageSnippet(text).Len() == 1, nil
		}); err != nil {
			t.Fatalf("%q is not in %v", text, logs.All())
		}
	}
	awaitLog("--state-port")
	if err := taken.Close(); err != nil {
		t.Fatal(err)
	}
	awaitLog("serving")

	request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+taken.Addr().String()+state.NodePath, nil)
	response, err := new(http.Transport).RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		t.Errorf("got %s", response.Status)
	}
}
