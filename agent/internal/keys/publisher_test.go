package keys

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/internal/kube"
	"github.com/nodesleuth/nodesleuth/agent/signing"
)

// apiserver has one Node, whose annotations it patches.
type apiserver struct {
	mu       sync.Mutex
	node     corev1.Node
	requests int
	// patchStatus fails the patches, and cutOff every request.
	patchStatus int
	cutOff      bool
}

func newAPIServer() *apiserver {
	return &apiserver{node: corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}}
}

func (s *apiserver) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cutOff {
		return nil, kube.ErrNoRoute
	}
	s.requests++
	if r.Method == http.MethodPatch && s.patchStatus != 0 {
		return &http.Response{StatusCode: s.patchStatus, Body: http.NoBody}, nil
	} else if r.Method == http.MethodPatch {
		if err := json.NewDecoder(r.Body).Decode(&s.node); err != nil {
			return nil, err
		}
	}
	body, err := json.Marshal(s.node)
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(body))}, err
}

func (s *apiserver) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// agent runs a Publisher until it is stopped, or the test ends.
type agent struct {
	*Publisher
	stop func()
	logs *observer.ObservedLogs
}

func (s *apiserver) start(t *testing.T) agent {
	client, err := kube.NewClient(&rest.Config{Host: "apiserver.invalid"}, s)
	if err != nil {
		t.Fatal(err)
	}
	core, logs := observer.New(zap.WarnLevel)
	ctx, stop := context.WithCancel(t.Context())
	a := agent{NewPublisher(signing.NewKey("a"), client, zap.New(core)), stop, logs}
	go a.Run(ctx)
	return a
}

// want lets the bubble's time pass first.
func (s *apiserver) want(t *testing.T, after time.Duration, a agent, trusted bool, maxRequests int) {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	s.change(func() {
		err := signing.TrustedBy(&s.node).VerifyExchange(signing.Exchange{}, a.key.SignExchange(signing.Exchange{}))
		if (err == nil) != trusted || s.requests > maxRequests {
			t.Errorf("got %v after %d requests, want trust %t after at most %d", err, s.requests, trusted, maxRequests)
		}
		s.requests = 0
	})
}

func TestAKeyIsListedAtOnceAndCostsLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newAPIServer()
		first := s.start(t)
		s.want(t, 0, first, true, 2)
		s.want(t, time.Hour, first, true, 3)

		first.stop()
		second := s.start(t)
		s.want(t, 0, second, true, 2)
		s.want(t, 50*time.Minute, first, true, 2)
		s.want(t, 40*time.Minute, first, false, 3)
		s.want(t, 0, second, true, 0)
	})
}

func TestALostKeyIsListedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newAPIServer()
		a := s.start(t)
		s.want(t, 5*time.Minute, a, true, 2)
		s.change(func() { s.node.Annotations = nil })
		a.NoteKubelet(time.Now())
		s.want(t, 0, a, true, 2)

		s.change(func() { s.node.Annotations = nil })
		s.want(t, 22*time.Minute, a, true, 2)

		for range 60 {
			a.NoteKubelet(time.Now())
			time.Sleep(5 * time.Second)
		}
		s.want(t, 0, a, true, 6)
	})
}

func TestFailuresAreOutlasted(t *testing.T) {
	for name, c := range map[string]struct {
		patchStatus, maxRequests, warnings int
		mendedIn                           time.Duration
	}{
		"no route":  {mendedIn: 5 * time.Second},
		"refused":   {patchStatus: http.StatusForbidden, maxRequests: 6, warnings: 1, mendedIn: 8 * time.Minute},
		"throttled": {patchStatus: http.StatusTooManyRequests, maxRequests: 18, warnings: 1, mendedIn: 8 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newAPIServer()
				s.patchStatus, s.cutOff = c.patchStatus, c.patchStatus == 0
				a := s.start(t)
				s.want(t, 10*time.Minute, a, false, c.maxRequests)
				s.change(func() { s.patchStatus, s.cutOff = 0, false })
				s.want(t, c.mendedIn, a, true, 2)
				if a.logs.Len() != c.warnings {
					t.Errorf("got %v", a.logs.All())
				}
			})
		})
	}
}
