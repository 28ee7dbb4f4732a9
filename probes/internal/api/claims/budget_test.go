package claims

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// addPods adds pods whose VolumeAttachments no attacher touches.
func (s *server) addPods(namespace string, count, admitted int) {
	at := start.Add(time.Duration(admitted) * time.Second)
	for i := range count {
		name := fmt.Sprintf("%s-%d-%d", namespace, admitted, i)
		s.objects[name] = fmt.Sprintf(`{"spec": {"volumeName": "pv-%s"}, "status": {"phase": "Bound"}}`, name)
		s.objects["pv-"+name] = fmt.Sprintf(`{"metadata": {"name": "pv-%s"}, "spec": {"csi": {"driver": "disk.csi", "volumeHandle": %[1]q}}}`, name)
		s.objects[objects.AttachmentName(&corev1.CSIPersistentVolumeSource{Driver: "disk.csi", VolumeHandle: name}, "n1")] = fmt.Sprintf(`{"metadata": {"creationTimestamp": %q}}`, at.Format(time.RFC3339))
		s.snapshot.Pods.Items = append(s.snapshot.Pods.Items, facts.Pod{
			PodRef: facts.PodRef{Namespace: namespace, Name: name, UID: name}, Admitted: at, Volumes: []facts.Volume{{Name: "data", Claim: name}},
		})
	}
}

func newEmptyServer(t *testing.T) *server {
	t.Helper()
	s := newServer(t, map[string]string{"disk.csi": `{}`})
	s.snapshot.Pods.Items = nil
	return s
}

// explained lists the pods that have a cause which is current.
func explained(storage facts.Storage) (pods []string) {
	for _, volume := range storage.Volumes {
		if volume.Attachment.State == facts.AttachUntouched && !volume.Attachment.Stale {
			pods = append(pods, volume.PodUID)
		}
	}
	return pods
}

func TestThirtyPodsBehindADeadAttacher(t *testing.T) {
	s := newEmptyServer(t)
	s.addPods("shop", 30, 0)
	for seconds := 12; seconds < 1200; seconds += 4 {
		if got := len(explained(s.at(t, seconds).Storage)); seconds >= 28 && got != 30 {
			t.Fatalf("at %d s, %d pods have their cause", seconds, got)
		}
	}
	// Three for each pod, one for the driver, and the refreshes that one pod alone would take.
	if s.requests > 30*3+1+20 {
		t.Errorf("%d requests in 20 minutes", s.requests)
	}
}

func TestANewPodGoesBeforeRefreshesAndBeforeAFlood(t *testing.T) {
	s := newEmptyServer(t)
	for seconds := 0; seconds < 600; seconds += 4 {
		if seconds%60 == 0 {
			s.addPods("loud", 100, seconds)
		}
		s.at(t, seconds)
	}
	s.addPods("quiet", 1, 590)
	s.at(t, 600)
	if !slices.Contains(explained(s.at(t, 604).Storage), "quiet-590-0") {
		t.Error("the quiet namespace's pod has no cause after 14 s")
	}
}

func TestALaggingAPIServerIsSpared(t *testing.T) {
	s := newEmptyServer(t)
	s.addPods("shop", 30, 0)
	refused := facts.Signal{Kind: facts.MountFailed, Cause: facts.NoRelationship, Pod: s.snapshot.Pods.Items[29].PodRef}
	var got facts.Storage
	for seconds := 12; seconds < 612; seconds += 4 {
		refused.Time = start.Add(time.Duration(seconds) * time.Second)
		s.snapshot.Log.Series = []facts.Series{{Signal: refused, First: start}}
		got = s.at(t, seconds).Storage
	}
	if s.requests > 6 || len(got.Volumes) == 0 {
		t.Errorf("%d requests in 10 minutes gave %+v", s.requests, got)
	}
}
