package objectwatch

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/rest/fake"

	"github.com/nodesleuth/nodesleuth/probes/retry"
)

type object struct{ Value int }

// follow gives what the callbacks got in 10 minutes from a server that sends body in answer to each watch.
func follow(t *testing.T, body string) (calls []string, requests int) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		client := &fake.RESTClient{
			NegotiatedSerializer: serializer.NewCodecFactory(runtime.NewScheme()).WithoutConversion(),
			Client: fake.CreateHTTPClient(func(r *http.Request) (*http.Response, error) {
				if requests++; r.URL.RawQuery != "fieldSelector=metadata.name%3Da&resourceVersion=0&watch=true" {
					t.Errorf("asked for %s", r.URL)
				}
				return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(body))}, nil
			}),
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		Watch[object]{
			Request: func(context.Context) (*rest.Request, error) { return client.Get(), nil }, Name: "a",
			Backoff: retry.NewBackoff(time.Second, time.Minute), ResetAfter: time.Minute, Throttled: retry.NewBackoff(time.Second, time.Minute),
			Changed: func(o *object) { calls = append(calls, fmt.Sprint("changed ", o)) },
			Ended:   func(err error) { calls = append(calls, fmt.Sprint("ended ", err)) },
		}.Run(ctx)
	})
	return calls, requests
}

func TestAWatchThatIsCutShortIsNoFailureButBacksOff(t *testing.T) {
	calls, requests := follow(t, `{"type": "ADDED", "object": {"Value": 1}} {"type": "DELETED", "object": {"Value": 1}}`)
	if !slices.Equal(calls[:3], []string{"changed &{1}", "changed <nil>", "ended <nil>"}) || requests > 16 {
		t.Errorf("got %q, for %d requests", calls, requests)
	}
}

func TestAnErrorInTheStreamIsAFailureAndItsRetryAfterIsObeyed(t *testing.T) {
	calls, requests := follow(t, `{"type": "ERROR", "object": {"code": 429, "message": "slow down", "details": {"retryAfterSeconds": 240}}}`)
	if calls[0] != "ended the watch on a ended: slow down" || requests > 3 {
		t.Errorf("got %q, for %d requests", calls, requests)
	}
}
