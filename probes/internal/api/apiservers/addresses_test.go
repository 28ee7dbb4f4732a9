package apiservers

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
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

const unreachable = -1

type server struct {
	status, requests, warnings atomic.Int32
	watches                    chan *io.PipeWriter
}

func (s *server) HandleWarningHeader(int, string, string) { s.warnings.Add(1) }

func (s *server) RoundTrip(request *http.Request) (*http.Response, error) {
	s.requests.Add(1)
	response := &http.Response{
		StatusCode: int(s.status.Load()),
		Header:     http.Header{"Content-Type": {"application/json"}, "Warning": {`299 - "v1 Endpoints is deprecated"`}},
		Body:       io.NopCloser(strings.NewReader(`{"apiVersion": "v1", "kind": "Service", "spec": {"clusterIP": "2001:db8::1", "ports": [{"port": 443}]}}`)),
	}
	switch {
	case response.StatusCode == unreachable:
		return nil, errors.New("no route")
	case response.StatusCode == http.StatusOK && request.URL.Query().Has("watch"):
		reader, writer := io.Pipe()
		response.Body = reader
		s.watches <- writer
	}
	return response, nil
}

func TestItFollowsTheEndpointsAndSaysWhenItCannot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, scheme := &server{watches: make(chan *io.PipeWriter, 1)}, runtime.NewScheme()
		if err := corev1.AddToScheme(scheme); err != nil {
			t.Fatal(err)
		}
		client, err := rest.RESTClientFor(&rest.Config{Host: "http://cluster.invalid", Transport: s, WarningHandler: s, ContentConfig: rest.ContentConfig{
			GroupVersion: &corev1.SchemeGroupVersion, NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
		}})
		if err != nil {
			t.Fatal(err)
		}
		w := NewProbe(&probe.Env{API: probe.API{Client: client}})
		want := func(addresses, failure string) {
			t.Helper()
			time.Sleep(4 * time.Minute)
			var snapshot facts.Snapshot
			health := w.Observe(&snapshot, time.Now())
			got := snapshot.APIServers
			if fmt.Sprint(got.Service, got.Endpoints) != addresses || health.Working != (failure == "") || !strings.Contains(health.Failure, failure) {
				t.Errorf("got %+v and %+v, want %s and the failure %q", got, health, addresses, failure)
			}
		}
		send := func(watch io.Writer, addresses string) {
			_, _ = fmt.Fprintf(watch, `{"type": "MODIFIED", "object": {"apiVersion": "v1", "kind": "Endpoints", "subsets": [{"addresses": [%s],
				"ports": [{"name": "https", "port": 6443}, {"name": "other", "port": 1}]}]}}`, addresses)
		}

		s.status.Store(http.StatusForbidden)
		go w.watchEndpoints(t.Context())
		if want("invalid AddrPort []", "deploy/nodesleuth.yaml"); s.requests.Load() != 1 {
			t.Errorf("asked %d times without the permission", s.requests.Load())
		}

		s.status.Store(http.StatusOK)
		watch := <-s.watches
		send(watch, `{"ip": "192.0.2.9"}, {"ip": "192.0.2.3"}`)
		want("[2001:db8::1]:443 [192.0.2.3:6443 192.0.2.9:6443]", "")
		send(watch, `{"ip": "192.0.2.9"}`)
		want("[2001:db8::1]:443 [192.0.2.9:6443]", "")

		s.status.Store(unreachable)
		_ = watch.Close()
		want("[2001:db8::1]:443 [192.0.2.9:6443]", "may be stale")

		s.status.Store(http.StatusTooManyRequests)
		s.requests.Store(0)
		if time.Sleep(10 * time.Minute); s.requests.Load() > 8 {
			t.Errorf("asked %d times in 10 minutes of 429", s.requests.Load())
		}
		if s.warnings.Load() > 0 {
			t.Error("the deprecation warning reached the log")
		}
	})
}
