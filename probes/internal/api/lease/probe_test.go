package lease

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest/fake"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

func TestTheLeaseIsWatchedOnlyWhileItIsWanted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests, open, status atomic.Int32
		status.Store(http.StatusOK)
		renewals := make(chan time.Time)
		client := &fake.RESTClient{
			NegotiatedSerializer: serializer.NewCodecFactory(runtime.NewScheme()).WithoutConversion(),
			Client: fake.CreateHTTPClient(func(r *http.Request) (*http.Response, error) {
				requests.Add(1)
				if code := int(status.Load()); code != http.StatusOK {
					return &http.Response{StatusCode: code, Body: http.NoBody}, nil
				}
				body, stream := io.Pipe()
				open.Add(1)
				go func() {
					defer open.Add(-1)
					for {
						select {
						case at := <-renewals:
							_, _ = fmt.Fprintf(stream, `{"type": "MODIFIED", "object": {"spec": {"leaseDurationSeconds": 40, "renewTime": %q}}}`, at.Format("2006-01-02T15:04:05.000000Z07:00"))
						case <-r.Context().Done():
							stream.CloseWithError(r.Context().Err())
							return
						}
					}
				}()
				return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
			}),
		}
		w := NewProbe(&probe.Env{API: probe.API{Client: client}, Node: facts.Node{Name: "n1"}}, nil)
		go w.Run(t.Context())
		after := func(d time.Duration, wanted bool) state {
			w.observe(wanted)
			time.Sleep(d)
			synctest.Wait()
			return w.observe(wanted)
		}

		if after(time.Hour, false); requests.Load() != 0 {
			t.Errorf("%d requests at rest", requests.Load())
		}
		if got := after(time.Second, true); !got.Health.WarmingUp() {
			t.Errorf("before the first event, got %+v", got)
		}
		for range 2 * maxRenewals {
			renewals <- time.Now()
			time.Sleep(10 * time.Second)
		}
		if got := after(0, true); !got.Health.Working || len(got.Renewals) != maxRenewals || got.Duration != 40*time.Second ||
			time.Since(got.Renewals[maxRenewals-1]) != 10*time.Second || requests.Load() != 1 {
			t.Errorf("got %+v, for %d requests", got, requests.Load())
		}
		if got := after(time.Second, false); len(got.Renewals) != 0 || open.Load() != 0 {
			t.Errorf("once it is not wanted, got %+v and %d watches", got, open.Load())
		}
		if got := after(firstEventWait, true); got.Health.Failure == "" {
			t.Errorf("with no Lease, got %+v", got)
		}
		status.Store(http.StatusForbidden)
		if got := after(10*time.Minute, true); !strings.Contains(got.Health.Failure, "watch on leases") || requests.Load() > 15 {
			t.Errorf("forbidden, got %+v, for %d requests", got, requests.Load())
		}
	})
}
