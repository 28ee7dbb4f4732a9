package diagnose

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var start = time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)

// at is a time in seconds from the start of a scene.
func at(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }

// scene builds a snapshot of a node whose probes all work, and that booted long ago.
type scene struct{ facts.Snapshot }

func newScene() *scene {
	s := new(scene)
	s.Node = facts.Node{Name: "n1", Booted: start.Add(-24 * time.Hour)}
	for _, health := range []*facts.Health{&s.Pods.Health, &s.Log.Health, &s.Mounts.Health, &s.RBD.Health, &s.APIPath.Health, &s.APIPath.Tracer, &s.Kernel.Health, &s.Storage.Health, &s.Runtime.Health} {
		*health = facts.Healthy()
	}
	s.Mounts.Progress = map[string]facts.PodProgress{}
	return s
}

func ref(name string) facts.PodRef {
	return facts.PodRef{Namespace: "shop", Name: name, UID: "uid-" + name}
}

func object(resource facts.Resource, name string) facts.Object {
	return facts.Object{Resource: resource, Namespace: "shop", Name: name}
}

var (
	claim     = object(facts.Claims, "db")
	configMap = object(facts.ConfigMaps, "settings")
	token     = object(facts.ServiceAccounts, "default")
)

// pod adds a pod that began to wait at 0 s, with the volumes data (a claim), config and token.
func (s *scene) pod(name string) *facts.Pod {
	s.Pods.Items = append(s.Pods.Items, facts.Pod{PodRef: ref(name), DirUID: ref(name).UID, Admitted: start, Volumes: []facts.Volume{
		{Name: "data", Claim: claim.Name, Needs: []facts.Object{claim}},
		{Name: "config", Needs: []facts.Object{configMap}},
		{Name: "token", Needs: []facts.Object{token}},
	}})
	return &s.Pods.Items[len(s.Pods.Items)-1]
}

func (s *scene) log(signal facts.Signal, first, last int) {
	signal.Time = at(last)
	s.Log.Series = append(s.Log.Series, facts.Series{Signal: signal, First: at(first)})
}

func (s *scene) mount(pod, volume string, device facts.DeviceNumber) {
	s.Mounts.Volumes = append(s.Mounts.Volumes, facts.VolumeMount{PodDirUID: ref(pod).UID, Name: volume, Device: device})
}

// example is a scene, and what must be told of it at one time.
type example struct {
	name  string
	build func(*scene)
	now   int
	// want has a line "event|condition|pod-event REASON since N PODS" for each finding that is not tentative.
	want []string
	// says are parts of the first one's message.
	says []string
}

func run(t *testing.T, examples []example) {
	t.Helper()
	for _, e := range examples {
		t.Run(e.name, func(t *testing.T) {
			s := newScene()
			e.build(s)
			var got, messages []string
			for _, f := range Diagnose(&s.Snapshot, at(e.now)).Findings {
				if f.Tentative {
					continue
				}
				wantEachStepOnce(t, f)
				level := "event"
				if f.RaisesCondition(f.Since, s.Node.Booted, at(e.now)) {
					level = "condition"
				} else if f.Owner == OwnerWorkload {
					level = "pod-event"
				}
				line := fmt.Sprintf("%s %s since %.0f", level, f.Reason, f.Since.Sub(start).Seconds())
				for _, pod := range f.Pods {
					line += " " + pod.Name
					if !strings.Contains(pod.Summary, "this pod") {
						t.Errorf("pod %s is told %q", pod.Name, pod.Summary)
					}
				}
				got, messages = append(got, line), append(messages, f.Message(f.Since))
			}
			if diff := cmp.Diff(e.want, got); diff != "" {
				t.Fatalf("(-want +got):\n%s", diff)
			}
			for _, part := range e.says {
				if !strings.Contains(messages[0], part) {
					t.Errorf("%q is missing from: %s", part, messages[0])
				}
			}
		})
	}
}

func lines(want ...string) []string { return want }
