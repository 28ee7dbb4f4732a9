package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/kube"
	"github.com/nodesleuth/nodesleuth/agent/signing"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var start = time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)

const tick = 4 * time.Second

// The tests hold package episode to these values.
const (
	clearAfter       = 8 * time.Second
	symptomGrace     = 20 * time.Second
	flapHold         = 2 * time.Minute
	rewordEventAfter = 5 * time.Minute
	renewAfter       = 20 * time.Minute
	eventLifetime    = time.Hour
	maxEnded         = 64
)

// cluster stands in for an apiserver, so that hours can pass at once.
// The end-to-end tests hold the same behaviour against a real one.
type cluster struct {
	t        *testing.T
	now      time.Time
	reporter *Reporter

	node   corev1.Node
	events map[string]*corev1.Event
	// refuse gives the status with which to fail a request, or 0.
	refuse func(*http.Request) int
	// cutOff stands for a transport that has no route.
	cutOff bool
	// patches has the time of each patch of the Node; requests counts all.
	patches  []time.Time
	requests int
}

func newCluster(t *testing.T) *cluster {
	t.Helper()
	c := &cluster{t: t, now: start, events: map[string]*corev1.Event{}}
	c.node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	c.node.Name = "n1"
	c.restartAgent()
	return c
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) restartAgent() {
	client, err := kube.NewClient(&rest.Config{Host: "http://cluster.invalid", QPS: -1}, c)
	c.must(err)
	c.reporter = New(client, facts.Node{Name: "n1", Booted: start.Add(-time.Hour)}, NewBudget(), zap.NewNop())
	key := signing.NewKey("n1")
	metav1.SetMetaDataAnnotation(&c.node.ObjectMeta, signing.KeysAnnotation, signing.TrustedBy(&c.node).With(key, c.now))
	c.reporter.SignWith(key)
}

func (c *cluster) RoundTrip(request *http.Request) (*http.Response, error) {
	if c.cutOff {
		return nil, kube.ErrNoRoute
	}
	c.requests++
	var body []byte
	if request.Body != nil {
		body, _ = io.ReadAll(request.Body)
	}
	status, answer := c.serve(request, body)
	response := httptest.NewRecorder()
	if status != http.StatusOK {
		response.WriteHeader(status)
		return response.Result(), nil
	}
	response.Header().Set("Content-Type", "application/json")
	_, err := response.Write(answer)
	return response.Result(), err
}

func (c *cluster) serve(request *http.Request, body []byte) (int, []byte) {
	if c.refuse != nil && c.refuse(request) != 0 {
		return c.refuse(request), nil
	}
	if strings.Contains(request.URL.Path, "/nodes/") {
		node, err := json.Marshal(c.node)
		c.must(err)
		if request.Method == http.MethodPatch {
			c.patches = append(c.patches, c.now)
			node, err = strategicpatch.StrategicMergePatch(node, body, corev1.Node{})
			c.must(err)
			c.node = corev1.Node{}
			c.must(json.Unmarshal(node, &c.node))
		}
		return http.StatusOK, node
	}

	event := c.events[path.Base(request.URL.Path)]
	switch {
	case request.Method == http.MethodPost:
		c.must(json.Unmarshal(body, &event))
		if c.events[event.Name] != nil {
			return http.StatusConflict, nil
		}
		c.events[event.Name] = event
	case event == nil:
		return http.StatusNotFound, nil
	case request.Method == http.MethodPatch:
		c.must(json.Unmarshal(body, event))
	}
	answer, err := json.Marshal(event)
	c.must(err)
	return http.StatusOK, answer
}

// pass reports the same findings at each tick for a while.
func (c *cluster) pass(duration time.Duration, findings ...diagnose.Finding) {
	c.passWith(duration, diagnose.Diagnosis{Findings: findings})
}

func (c *cluster) passWith(duration time.Duration, diagnosis diagnose.Diagnosis) {
	for end := c.now.Add(duration); c.now.Before(end); c.now = c.now.Add(tick) {
		c.must(c.reporter.Report(c.t.Context(), diagnosis, c.now))
	}
}

func (c *cluster) condition(name diagnose.Condition) corev1.NodeCondition {
	for _, condition := range c.node.Status.Conditions {
		if string(condition.Type) == string(name) {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

func (c *cluster) wantCondition(name diagnose.Condition, want string, since time.Time) {
	c.t.Helper()
	got := c.condition(name)
	if string(got.Status)+"/"+got.Reason != want || !got.LastTransitionTime.Time.Equal(since) {
		c.t.Errorf("got %+v, want %s since %v", got, want, since)
	}
}

// wantEvents takes "OBJECT REASON xCOUNT" for each Event, in any order.
func (c *cluster) wantEvents(want ...string) {
	c.t.Helper()
	var got []string
	for event := range maps.Values(c.events) {
		got = append(got, fmt.Sprintf("%s %s x%d", event.InvolvedObject.Name, event.Reason, event.Count))
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		c.t.Errorf("got Events %q, want %q", got, want)
	}
}

// finding begins now.
func (c *cluster) finding(reason diagnose.Reason, subject string, pods ...string) diagnose.Finding {
	f := diagnose.Finding{Reason: reason, Subject: subject, Owner: diagnose.OwnerStorage, Since: c.now, Summary: cmp.Or(subject, "it") + " is 100% broken."}
	for _, pod := range pods {
		f.Pods = append(f.Pods, diagnose.AffectedPod{PodRef: facts.PodRef{Namespace: "shop", Name: pod, UID: "uid-" + pod}})
	}
	return f
}

func (c *cluster) lagOf() diagnose.Finding {
	f := c.finding("NodeAuthorizerLag", "")
	f.Owner = diagnose.OwnerControlPlane
	return f
}

// podsIn numbers them from first.
func podsIn(namespace string, first, count int) (pods []diagnose.AffectedPod) {
	for i := range count {
		name := fmt.Sprint(namespace, "-", first+i)
		pods = append(pods, diagnose.AffectedPod{PodRef: facts.PodRef{Namespace: namespace, Name: name, UID: "uid-" + name}, Summary: "this pod waits."})
	}
	return pods
}

// typos are a finding for each of those pods, which its workload owns.
func (c *cluster) typos(namespace string, first, count int) (findings []diagnose.Finding) {
	for _, pod := range podsIn(namespace, first, count) {
		f := c.finding("VolumeSourceMissing", pod.UID)
		f.Owner, f.Pods = diagnose.OwnerWorkload, []diagnose.AffectedPod{pod}
		findings = append(findings, f)
	}
	return findings
}

// eventOn is nil if the object has no Event of that reason.
func (c *cluster) eventOn(object string, reason diagnose.Reason) *corev1.Event {
	for _, event := range c.events {
		if event.InvolvedObject.Name == object && event.Reason == string(reason) {
			return event
		}
	}
	return nil
}

func (c *cluster) wantWarned(reason diagnose.Reason, pods ...diagnose.AffectedPod) {
	c.t.Helper()
	for _, pod := range pods {
		if c.eventOn(pod.Name, reason) == nil {
			c.t.Fatalf("after %v, %s has no Event %s", c.now.Sub(start), pod.Name, reason)
		}
	}
}

func tentative(f diagnose.Finding) diagnose.Finding {
	f.Tentative = true
	return f
}
