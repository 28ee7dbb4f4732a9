package reviews

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

const (
	linked    = `{"status": {"allowed": true}}`
	unlinked  = `{"status": {"allowed": false, "reason": "no relationship found between node 'n1' and this object"}}`
	byRBAC    = `{"status": {"allowed": true, "reason": "RBAC: allowed by ClusterRoleBinding \"nodes\""}}`
	silent    = "silent"
	forbidden = "forbidden"
)

var secret = facts.Object{Resource: facts.Secrets, Namespace: "shop", Name: "key"}

type portKey struct{}

// servers are apiservers whose ports are the indexes of their answers.
type servers struct {
	*Probe
	answers   []string
	endpoints []netip.AddrPort
	budget    int

	mu    sync.Mutex
	asked []authorizationv1.SubjectAccessReviewSpec
}

func start(t *testing.T, answers ...string) *servers {
	t.Helper()
	s := &servers{answers: answers, budget: 1000}
	for i := range answers {
		s.endpoints = append(s.endpoints, netip.AddrPortFrom(netip.MustParseAddr("192.0.2.1"), uint16(i)))
	}
	client, err := rest.RESTClientFor(&rest.Config{Host: "http://cluster.invalid", Transport: s, QPS: -1, ContentConfig: rest.ContentConfig{
		GroupVersion: &corev1.SchemeGroupVersion, NegotiatedSerializer: serializer.NewCodecFactory(runtime.NewScheme()).WithoutConversion(),
	}})
	if err != nil {
		t.Fatal(err)
	}
	s.Probe = NewProbe(&probe.Env{Node: facts.Node{Name: "n1"}, Wake: func() {}, API: probe.API{
		Client: client,
		ToEndpoint: func(ctx context.Context, to netip.AddrPort) context.Context {
			return context.WithValue(ctx, portKey{}, to.Port())
		},
		AllowReview: func(time.Time) bool { s.budget--; return s.budget >= 0 },
	}})
	go s.Run(t.Context())
	return s
}

func (s *servers) RoundTrip(request *http.Request) (*http.Response, error) {
	var question authorizationv1.SubjectAccessReview
	if err := json.NewDecoder(request.Body).Decode(&question); err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.asked = append(s.asked, question.Spec)
	s.mu.Unlock()
	response := httptest.NewRecorder()
	response.Header().Set("Content-Type", "application/json")
	switch port, _ := request.Context().Value(portKey{}).(uint16); s.answers[port] {
	case silent:
		<-request.Context().Done()
		return nil, request.Context().Err()
	case forbidden:
		response.WriteHeader(http.StatusForbidden)
	default:
		_, _ = response.WriteString(s.answers[port])
	}
	return response.Result(), nil
}

func (s *servers) pass(duration time.Duration, refused facts.Object) (last facts.Reviews) {
	for end := time.Now().Add(duration); time.Now().Before(end); time.Sleep(4 * time.Second) {
		last = s.observe(refused, s.endpoints, time.Now())
	}
	synctest.Wait()
	return last
}

func wantVerdicts(t *testing.T, reviews facts.Reviews, want ...facts.Verdict) {
	t.Helper()
	if reviews.Pending || !slices.EqualFunc(reviews.Answers, want, func(r facts.Review, v facts.Verdict) bool { return r.Verdict == v }) {
		t.Errorf("got %+v, want %v", reviews, want)
	}
}

func TestAnAnswerKeepsItsObjectAndTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := start(t, unlinked), time.Now()
		s.pass(10*time.Second, secret)
		got := s.pass(20*time.Second, facts.Object{Resource: facts.Secrets, Namespace: "shop", Name: "other"}).Answers
		if want := []facts.Review{{Endpoint: s.endpoints[0], Verdict: facts.Unlinked, Object: secret, Asked: began}}; !slices.Equal(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestEachAPIServerIsAskedSeldom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, linked, unlinked, byRBAC, silent, `{"status": {"allowed": false}}`)
		if wantVerdicts(t, s.pass(time.Hour, facts.Object{})); len(s.asked) > 0 {
			t.Errorf("asked at rest: %v", s.asked)
		}
		if !s.pass(time.Second, secret).Pending {
			t.Error("the first answers are not awaited")
		}
		wantVerdicts(t, s.pass(12*time.Second, secret), facts.Linked, facts.Unlinked, facts.NoVerdict, facts.NoVerdict, facts.NoVerdict)

		s.answers[1] = linked
		for range 68 { // Refusals that come and go get no more reviews.
			s.pass(time.Second, facts.Object{})
			s.pass(time.Second, secret)
		}
		reviews := s.pass(16*time.Second, secret)
		wantVerdicts(t, reviews, facts.Linked, facts.Linked, facts.NoVerdict, facts.NoVerdict, facts.NoVerdict)
		if len(s.asked) > 10 || !s.health.Working {
			t.Errorf("%d reviews in 10 minutes, and %+v", len(s.asked), s.health)
		}
		wantVerdicts(t, s.pass(6*time.Minute, facts.Object{}))
	})
}

func TestAHarmlessRaceDoesNotHideTheLagAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, linked, linked)
		wantVerdicts(t, s.pass(8*time.Second, secret), facts.Linked, facts.Linked)
		s.answers[1] = unlinked
		wantVerdicts(t, s.pass(8*time.Second, facts.Object{Resource: facts.Claims, Name: "db"}), facts.Linked, facts.Unlinked)
	})
}

func TestRaceAfterRaceTakesTwoReviewsAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, linked, linked, linked, linked, linked)
		for i := range 900 {
			s.pass(time.Second, facts.Object{Resource: facts.Claims, Name: strconv.Itoa(i)})
		}
		if len(s.asked) > 2*60 {
			t.Errorf("%d reviews in an hour", len(s.asked))
		}
	})
}

func TestATokenIsAskedForAsTheKubeletDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, linked)
		s.pass(time.Second, facts.Object{Resource: facts.ServiceAccounts, Namespace: "shop", Name: "web"})
		want := authorizationv1.ResourceAttributes{Verb: "create", Resource: "serviceaccounts", Subresource: "token", Namespace: "shop", Name: "web"}
		if got := s.asked[0]; got.User != "system:node:n1" || !slices.Contains(got.Groups, "system:nodes") || *got.ResourceAttributes != want {
			t.Errorf("asked %+v", got)
		}
	})
}

func TestWithoutTheBudgetOrThePermissionNothingWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, forbidden, forbidden)
		s.budget = 0
		wantVerdicts(t, s.pass(time.Second, secret))
		s.budget = 1000
		reviews := s.pass(9*time.Minute, secret)
		wantVerdicts(t, reviews, facts.NoVerdict, facts.NoVerdict)
		if len(s.asked) != 2 || !strings.Contains(s.health.Failure, "create on subjectaccessreviews") {
			t.Errorf("%d reviews, and %+v", len(s.asked), s.health)
		}
	})
}
