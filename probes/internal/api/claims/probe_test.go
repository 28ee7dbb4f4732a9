package claims

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

var start = time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)

// attachmentName is the SHA-256 of "vol-1", "disk.csi" and "n1".
const attachmentName = "csi-b239c7404fa2608520402946060e1996bd8c9f9d552cab0eb2b3935f26f07578"

// server answers by the last element of the path, and counts requests.
type server struct {
	objects  map[string]string
	requests int
	// paths are those that were asked for.
	paths    []string
	status   int
	probe    *Probe
	snapshot facts.Snapshot
}

func (s *server) RoundTrip(request *http.Request) (*http.Response, error) {
	s.requests++
	s.paths = append(s.paths, request.URL.Path)
	response := httptest.NewRecorder()
	if object, ok := s.objects[path.Base(request.URL.Path)]; s.status != 0 {
		response.WriteHeader(s.status)
	} else if ok {
		_, _ = response.WriteString(object)
	} else {
		response.WriteHeader(http.StatusNotFound)
	}
	return response.Result(), nil
}

// allow leaves the probe so many first lookups and refreshes, and no more ever.
func (s *server) allow(first, refresh int) {
	s.probe.cache.budget.first, s.probe.cache.budget.refresh = rate.NewLimiter(0, first), rate.NewLimiter(0, refresh)
}

func newServer(t *testing.T, changes map[string]string) *server {
	t.Helper()
	s := &server{objects: map[string]string{
		"db":                `{"spec": {"volumeName": "pv-1"}, "status": {"phase": "Bound"}}`,
		"pv-1":              `{"metadata": {"name": "pv-1"}, "spec": {"csi": {"driver": "disk.csi", "volumeHandle": "vol-1"}}}`,
		"events":            `{"items": []}`,
		"pods":              `{"items": []}`,
		"volumeattachments": `{"kind": "VolumeAttachmentList", "metadata": {}, "items": null}`,
	}}
	for name, object := range changes {
		s.objects[name] = object
	}
	content := rest.ClientContentConfig{Negotiator: runtime.NewClientNegotiator(serializer.NewCodecFactory(runtime.NewScheme()).WithoutConversion(), schema.GroupVersion{})}
	client, err := rest.NewRESTClient(&url.URL{Scheme: "http", Host: "cluster.invalid"}, "", content, nil, &http.Client{Transport: s})
	if err != nil {
		t.Fatal(err)
	}
	s.probe = NewProbe(&probe.Env{API: probe.API{Client: client}, Node: facts.Node{Name: "n1"}})
	s.snapshot.Health = map[facts.ProbeName]facts.Health{facts.PodsProbe: facts.Healthy()}
	s.snapshot.Pods = facts.Pods{Items: []facts.Pod{{
		PodRef: facts.PodRef{Namespace: "shop", Name: "a", UID: "u1"}, Admitted: start, Volumes: []facts.Volume{{Name: "tmp"}, {Name: "data", Claim: "db"}},
	}}}
	return s
}

// observed is the facts with their health.
type observed struct {
	facts.Storage
	Health facts.Health
}

func (s *server) at(t *testing.T, seconds int) observed {
	now := start.Add(time.Duration(seconds) * time.Second)
	s.probe.Observe(&s.snapshot, now)
	s.probe.pass(t.Context(), now)
	health := s.probe.Observe(&s.snapshot, now)
	return observed{s.snapshot.Storage, health}
}

func TestAttachStates(t *testing.T) {
	const finalizer = `"finalizers": ["external-attacher/disk-csi"]`
	event := func(message string) map[string]string {
		return map[string]string{"events": fmt.Sprintf(`{"items": [{"message": %q}]}`, message)}
	}
	for _, test := range []struct {
		objects map[string]string
		want    facts.AttachState
		quote   string
	}{
		{nil, facts.AttachNotRequested, ""},
		{map[string]string{"disk.csi": `{"spec": {"attachRequired": false}}`}, facts.AttachNotNeeded, ""},
		{event(`Multi-Attach error for volume "pv-1" Volume is already exclusively attached to one node`), facts.HeldElsewhere, "exclusively"},
		{event(`Waiting for detach for volume "pv-1" Volume is already used by pod(s) b`), facts.SharedWithPod, "pod(s) b"},
		{event(`Multi-Attach error for volume "pv-10" Volume is already exclusively attached to one node`), facts.AttachNotRequested, ""},
		{map[string]string{attachmentName: `{}`}, facts.AttachUntouched, ""},
		{map[string]string{attachmentName: `{"metadata": {` + finalizer + `}}`}, facts.AttachInProgress, ""},
		{map[string]string{attachmentName: `{"status": {"attachError": {"message": "over\nquota"}}}`}, facts.AttachFailed, "over quota"},
		{map[string]string{attachmentName: `{"status": {"attached": true}}`}, facts.Attached, ""},
		{map[string]string{attachmentName: `{"metadata": {"deletionTimestamp": "2030-01-02T02:00:00Z"}, "status": {"attached": true}}`}, facts.Detaching, ""},
	} {
		got := newServer(t, test.objects).at(t, 12).Volumes
		if len(got) != 1 || got[0].Attachment.State != test.want || !strings.Contains(got[0].Attachment.Error, test.quote) {
			t.Errorf("%v: got %+v, want state %d", test.objects, got, test.want)
		}
	}
}

// Between a detach and the next attach there is a moment with no VolumeAttachment.
func TestAGlimpseIsNotALastingState(t *testing.T) {
	s := newServer(t, map[string]string{attachmentName: `{"metadata": {"deletionTimestamp": "2030-01-02T02:00:00Z"}}`})
	s.at(t, 12)
	delete(s.objects, attachmentName)
	gone := start.Add(600 * time.Second)
	if got := s.at(t, 600).Volumes[0].Attachment; !got.Stale || !got.Since.Equal(gone) {
		t.Errorf("at first, got %+v", got)
	}
	if got := s.at(t, 608).Volumes[0].Attachment; got.Stale || got.State != facts.AttachNotRequested || !got.Since.Equal(gone) {
		t.Errorf("on a second look, got %+v", got)
	}
}

func TestAFailingAttachIsReadAgainAfterItsFourthAttempt(t *testing.T) {
	failedAt := func(seconds time.Duration) string {
		return fmt.Sprintf(`{"metadata": {"creationTimestamp": %q}, "status": {"attachError": {"time": %q}}}`, start.Format(time.RFC3339), start.Add(seconds*time.Second).Format(time.RFC3339))
	}
	s := newServer(t, map[string]string{attachmentName: failedAt(3)})
	s.at(t, 8)
	s.objects[attachmentName], s.requests = failedAt(6), 0
	for seconds := 9; seconds < 20; seconds++ {
		if got := s.at(t, seconds).Volumes[0].Attachment; got.Failed.Equal(start.Add(6*time.Second)) != (seconds > 9) || s.requests > 1 {
			t.Errorf("at %d s, %d more requests gave %+v", seconds, s.requests, got)
		}
	}
}

func TestAffinity(t *testing.T) {
	s := newServer(t, map[string]string{
		"n1":  `{"metadata": {"labels": {"region": "eu", "zone": "eu-1b"}}}`,
		"gp2": `{"volumeBindingMode": "Immediate"}`,
		"pv-1": `{"spec": {"storageClassName": "gp2", "awsElasticBlockStore": {"volumeID": "vol-0a1b"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [
			{"matchExpressions": [{"key": "region", "operator": "In", "values": ["eu"]}, {"key": "zone", "operator": "In", "values": ["eu-1a", "eu-1c"]}]}]}}}}`,
	})
	want := []facts.BoundVolume{{PodUID: "u1", Claim: "db", ClaimSeen: start.Add(12 * time.Second), ID: "vol-0a1b", SingleNode: true, Conflict: facts.AffinityConflict{Label: "zone", Wants: "eu-1a or eu-1c", Has: "eu-1b", ImmediateClass: "gp2"}}}
	if diff := cmp.Diff(want, s.at(t, 12).Volumes); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	s.objects["n1"] = `{"metadata": {"labels": {"region": "eu", "zone": "eu-1c"}}}`
	if got := s.at(t, 40).Volumes[0].Conflict; got.Label != "" {
		t.Errorf("after a new label, got %+v", got)
	}
}

func TestRequestsAreFew(t *testing.T) {
	s := newServer(t, map[string]string{"disk.csi": `{}`, attachmentName: `{}`})
	if got := s.at(t, 7); s.requests != 0 || !got.Health.Working {
		t.Errorf("%d requests for a pod that has only just arrived: %+v", s.requests, got)
	}
	for seconds := 12; seconds < 600; seconds += 4 {
		if got := s.at(t, seconds).Volumes[0].Attachment; got.Stale {
			t.Fatalf("stale at %d s", seconds)
		}
	}
	if s.requests > 17 {
		t.Errorf("%d requests in 10 minutes", s.requests)
	}

	s.allow(0, 0)
	s.requests = 0
	if got := s.at(t, 800).Volumes[0].Attachment; !got.Stale || s.requests > 0 {
		t.Errorf("with no budget, %d requests gave %+v", s.requests, got)
	}
}

func TestOnlyARefusalFailsTheProbe(t *testing.T) {
	s := newServer(t, nil)
	s.status = http.StatusServiceUnavailable
	if got := s.at(t, 12); !got.Health.Working || len(got.Volumes) > 0 {
		t.Errorf("in an outage, got %+v", got)
	}
	s.status = http.StatusForbidden
	for _, seconds := range []int{50, 54} {
		if got := s.at(t, seconds).Health; !strings.Contains(got.Failure, "apply the RBAC") || s.requests != 2 {
			t.Errorf("after %d requests, got %+v", s.requests, got)
		}
	}
}

func TestA429HoldsBackEveryPodsLookups(t *testing.T) {
	s := newServer(t, nil)
	for i := range 20 {
		s.snapshot.Pods.Items = append(s.snapshot.Pods.Items, facts.Pod{Admitted: start, Volumes: []facts.Volume{{Claim: fmt.Sprint("other-", i)}}})
	}
	s.status = http.StatusTooManyRequests
	for seconds := 12; seconds < 612; seconds += 4 {
		s.at(t, seconds)
	}
	if s.requests > 12 {
		t.Errorf("%d requests in 10 minutes", s.requests)
	}
	s.status = 0
	if got := s.at(t, 612+90); len(got.Volumes) != 1 {
		t.Errorf("afterwards, got %+v", got)
	}
}

func TestAVolumeIsPartialUntilItsLastLookup(t *testing.T) {
	whole := newServer(t, nil)
	if got := whole.at(t, 12).Volumes; len(got) != 1 || got[0].Partial {
		t.Fatalf("got %+v", got)
	}
	for budget := range whole.requests {
		s := newServer(t, nil)
		s.allow(budget, 0)
		if got := s.at(t, 12).Volumes; len(got) > 0 && !got[0].Partial {
			t.Errorf("after %d of %d requests, got %+v", budget, whole.requests, got)
		}
	}
}

func TestAnEarlierPodsAnswersAreNotThisOnes(t *testing.T) {
	s := newServer(t, nil)
	s.at(t, 12)
	s.snapshot.Pods.Items[0].Admitted = start.Add(time.Minute)
	s.allow(2, 0) // For the claim and its volume.
	if got := s.at(t, 110).Volumes; len(got) != 1 || !got[0].Partial {
		t.Errorf("got %+v", got)
	}
}
