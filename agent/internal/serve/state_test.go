package serve

import (
	"context"
	"errors"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/signing"
)

type source struct{ key *signing.Key }

func (s source) Sign(e signing.Exchange) string { return s.key.SignExchange(e) }

func (source) Node(context.Context) (api.Node, error) { return api.Node{Node: "worker-1"}, nil }

func (source) Hold(_ context.Context, volume api.VolumeQuery) (api.Hold, error) {
	if volume.Name == "early" {
		return api.Hold{}, errors.New("still starting")
	}
	return api.Hold{Volume: volume.Name, Because: []string{volume.Handle}}, nil
}

func (source) History(_ context.Context, query api.HistoryQuery) (api.History, error) {
	return api.History{Node: query.Pod, Began: query.Since, Unsaved: "password=zq7"}, nil
}

func (source) Bundle(context.Context) (api.Bundle, error) {
	return api.Bundle{Archive: []byte(`{"looks": "like a token"}`)}, nil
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
		{"GET", local + "/v1/history?pod=a/b&since=2030-01-02T03:04:05Z", "", "", 200, `"node":"a/b","time":"0001-01-01T00:00:00Z","began":"2030-01-02T03:04:05Z"`},
		{"GET", local + "/v1/history", "", "", 200, "password=REDACTED"},
		{"GET", local + "/v1/history?pod=b", "", "", 400, "NAMESPACE/NAME"},
		{"GET", local + "/v1/history?since=1h", "", "", 400, "a time such as"},
		{"GET", local + "/v1/bundle", "", "", 200, `{"archive":"eyJsb29rcyI6ICJsaWtlIGEgdG9rZW4ifQ=="}`},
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

func TestAnAnswerIsSignedForItsRequest(t *testing.T) {
	key := signing.NewKey("worker-1")
	trusted := signing.TrustedBy(&corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: "worker-1", Annotations: map[string]string{signing.KeysAnnotation: signing.Trusted{}.With(key, time.Now())},
	}})
	for _, c := range []struct {
		method, uri, nonce string
		want               error
	}{
		{"GET", "/v1/node", "n", nil},
		{"GET", "/v1/hold?handle=a%2Fb&name=pv", "n", nil},
		{"GET", "/v1/hold?name=early", "n", nil},
		{"GET", "/v1/node", "", signing.ErrUnsigned},
		{"POST", "/v1/node", "n", signing.ErrUnsigned},
	} {
		request, response := httptest.NewRequestWithContext(t.Context(), c.method, "http://localhost"+c.uri, nil), httptest.NewRecorder()
		request.Header.Set(signing.NonceHeader, c.nonce)
		handler{source{key}}.ServeHTTP(response, request)
		exchange := signing.Exchange{Nonce: c.nonce, URI: c.uri, Status: response.Code, Body: response.Body.Bytes()}
		if err := trusted.VerifyExchange(exchange, response.Header().Get(signing.SignatureHeader)); !errors.Is(err, c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
