package claims

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

var (
	theirAttachment = objects.AttachmentName(&corev1.CSIPersistentVolumeSource{Driver: "disk.csi", VolumeHandle: "vol-1"}, "n2")
	oldPod          = facts.PodRef{Namespace: "shop", Name: "old"}
)

const listPath = storageAPI + "volumeattachments"

func nodeThatIs(ready string) string {
	return fmt.Sprintf(`{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, ready)
}

// oldPodWith lists a pod that runs on n2 with the same claim.
func oldPodWith(metadata string) string {
	return `{"items": [{"metadata": {"namespace": "shop", "name": "old"` + metadata + `},
		"spec": {"nodeName": "n2", "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "db"}}]},
		"status": {"phase": "Running", "containerStatuses": [{"state": {"running": {}}}]}}]}`
}

// heldByN2 has the volume in use by a pod on a Ready node, as the controller's Event says.
func heldByN2(t *testing.T, changes map[string]string) *server {
	t.Helper()
	objects := map[string]string{
		"events":            `{"items": [{"message": "Multi-Attach error for volume \"pv-1\" Volume is already used by pod(s) old"}]}`,
		"n2":                nodeThatIs("True"),
		"pods":              oldPodWith(""),
		theirAttachment:     `{"status": {"attached": true}}`,
		"volumeattachments": fmt.Sprintf(`{"metadata": {}, "items": [{"metadata": {"name": "csi-0"}, "spec": {"nodeName": "n3"}}, {"metadata": {"name": %q}, "spec": {"nodeName": "n2"}}]}`, theirAttachment),
	}
	maps.Copy(objects, changes)
	s := newServer(t, objects)
	maps.DeleteFunc(s.objects, func(_, object string) bool { return object == "" })
	return s
}

func TestWhoseFaultAVolumeOnAnotherNodeIs(t *testing.T) {
	overdue, inTime := oldPodWith(`, "deletionTimestamp": "2030-01-02T02:59:00Z"`), oldPodWith(`, "deletionTimestamp": "2030-01-02T04:00:00Z"`)
	for name, test := range map[string]struct {
		objects map[string]string
		state   facts.AttachState
		holder  facts.VolumeHolder
	}{
		"two replicas":            {nil, facts.SharedWithPod, facts.VolumeHolder{Pod: oldPod}},
		"a long grace period":     {map[string]string{"pods": inTime}, facts.SharedWithPod, facts.VolumeHolder{Pod: oldPod, PodLeaving: true}},
		"a pod that cannot stop":  {map[string]string{"pods": overdue}, facts.HeldElsewhere, facts.VolumeHolder{Pod: oldPod, PodLeaving: true}},
		"a dead node":             {map[string]string{"pods": inTime, "n2": nodeThatIs("Unknown")}, facts.HeldElsewhere, facts.VolumeHolder{NotReady: true, Pod: oldPod, PodLeaving: true}},
		"one that never reported": {map[string]string{"n2": `{}`}, facts.HeldElsewhere, facts.VolumeHolder{NotReady: true, Pod: oldPod}},
		"a deleted one":           {map[string]string{"n2": ""}, facts.HeldElsewhere, facts.VolumeHolder{Deleted: true, Pod: oldPod}},
		"a fenced one": {
			map[string]string{"n2": `{"spec": {"taints": [{"key": "node.kubernetes.io/out-of-service"}]}}`, theirAttachment: `{"metadata": {"deletionTimestamp": "2030-01-02T02:00:00Z"}}`},
			facts.HeldElsewhere, facts.VolumeHolder{NotReady: true, OutOfService: true, Detaching: true, Pod: oldPod},
		},
	} {
		s := heldByN2(t, test.objects)
		got := s.at(t, 12).Volumes[0].Attachment
		test.holder.Node, test.holder.Attachment = "n2", theirAttachment
		if diff := cmp.Diff(test.holder, got.Holder); diff != "" || got.State != test.state || got.Stale || slices.Contains(s.paths, listPath) {
			t.Errorf("%s: got %+v after %q (-want +got):\n%s", name, got, s.paths, diff)
		}
	}
}

// The controller's one Event names no pod that was deleted by force, is not sent during a detach, and expires in an hour.
func TestTheOtherNodeIsFoundWithoutAnEvent(t *testing.T) {
	for pods, want := range map[string]facts.AttachState{`{"items": []}`: facts.HeldElsewhere, oldPodWith(""): facts.SharedWithPod} {
		s := heldByN2(t, map[string]string{"events": `{"items": []}`, "pods": pods})
		if got := s.at(t, 56).Volumes[0].Attachment; got.State != facts.AttachNotRequested || slices.Contains(s.paths, listPath) {
			t.Errorf("in the time that a drain takes, got %+v after %q", got, s.paths)
		}
		for seconds := 105; seconds < 7200; seconds += 4 {
			if got := s.at(t, seconds).Volumes[0].Attachment; got.State != want || got.Holder.Node != "n2" || got.Stale {
				t.Fatalf("at %d s, got %+v", seconds, got)
			}
		}
		if lists := len(slices.DeleteFunc(s.paths, func(path string) bool { return path != listPath })); lists != 1 {
			t.Errorf("%d lists of every VolumeAttachment", lists)
		}
	}
}

func TestAgentsSpreadTheirLists(t *testing.T) {
	const nodes = 150
	inSecond := map[time.Duration]int{}
	for i := range nodes {
		delay := searchDelay(fmt.Sprintf("worker-%03d", i))
		if inSecond[delay]++; delay < time.Minute || delay > 105*time.Second || inSecond[delay] > nodes/15 {
			t.Fatalf("%d agents list after %v", inSecond[delay], delay)
		}
	}
}

func TestOneListServesTheNextPodsToo(t *testing.T) {
	s := heldByN2(t, map[string]string{"events": `{"items": []}`, "pods": `{"items": []}`})
	delete(s.objects, theirAttachment)
	for admitted := 0; admitted < 600; admitted += 120 {
		s.snapshot.Pods.Items[0].Admitted = start.Add(time.Duration(admitted) * time.Second)
		if got := s.at(t, admitted+110).Volumes[0]; got.Attachment.State != facts.AttachNotRequested || got.Partial {
			t.Errorf("admitted at %d s: got %+v", admitted, got)
		}
	}
	if lists := len(slices.DeleteFunc(s.paths, func(path string) bool { return path != listPath })); lists != 2 {
		t.Errorf("%d lists of every VolumeAttachment in 10 minutes", lists)
	}
}

func TestAHoldCountsFromWhenNoPodHadARightToIt(t *testing.T) {
	s := heldByN2(t, nil)
	s.at(t, 12)
	s.objects["n2"] = nodeThatIs("Unknown")
	if got := s.at(t, 3600).Volumes[0].Attachment; got.State != facts.HeldElsewhere || !got.Since.Equal(start.Add(time.Hour)) {
		t.Errorf("got %+v", got)
	}
	delete(s.objects, theirAttachment)
	if got := s.at(t, 3800).Volumes[0].Attachment; got.State != facts.AttachNotRequested {
		t.Errorf("after the detach, got %+v", got)
	}
}

func TestAMigratedVolumeHasAVolumeAttachment(t *testing.T) {
	const inTree = `{"metadata": {"name": "pv-1" %s}, "spec": {"awsElasticBlockStore": {"volumeID": "aws://eu-1a/vol-0a1b"}}}`
	name := objects.AttachmentName(&corev1.CSIPersistentVolumeSource{Driver: "ebs.csi.aws.com", VolumeHandle: "vol-0a1b"}, "n1")
	for _, test := range []struct {
		objects map[string]string
		state   facts.AttachState
		driver  string
	}{
		{map[string]string{"pv-1": fmt.Sprintf(inTree, ""), name: `{}`}, facts.AttachUntouched, "ebs.csi.aws.com"},
		{map[string]string{"pv-1": fmt.Sprintf(inTree, `, "annotations": {"pv.kubernetes.io/migrated-to": "ebs.csi.aws.com"}`)}, facts.AttachNotRequested, "ebs.csi.aws.com"},
		{map[string]string{"pv-1": fmt.Sprintf(inTree, "")}, facts.AttachUnknown, ""},
	} {
		if got := newServer(t, test.objects).at(t, 70).Volumes[0]; got.Attachment.State != test.state || got.Driver != test.driver || got.Partial {
			t.Errorf("%v: got %+v", test.objects, got)
		}
	}
}

func TestAListThatIsCutShortIsNoAnswer(t *testing.T) {
	whole := heldByN2(t, nil).objects["volumeattachments"]
	for end := 1; end < len(whole)-1; end++ {
		s := heldByN2(t, map[string]string{"events": `{"items": []}`, "volumeattachments": whole[:end]})
		if got := s.at(t, 105).Volumes[0]; !got.Partial || !got.Attachment.Stale {
			t.Fatalf("%s gave %+v", whole[:end], got)
		}
	}
}
