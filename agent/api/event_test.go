package api

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var began = time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)

func sharedFinding(pods int) diagnose.Finding {
	f := diagnose.Finding{Reason: "MountHung", Subject: "bank-nfs", Owner: diagnose.OwnerStorage, Summary: "bank's volume hangs.", Evidence: "bank", Stage: "running"}
	f.Objects = []facts.Object{{Resource: facts.Claims, Namespace: "bank", Name: "data"}}
	for i := range pods {
		f.Pods = append(f.Pods, diagnose.AffectedPod{PodRef: facts.PodRef{Namespace: "bank", Name: fmt.Sprint("db-", i)}})
		f.Volumes = append(f.Volumes, fmt.Sprint("bank-", i))
	}
	return f
}

func readBack(t *testing.T, f EventFinding) EventFinding {
	t.Helper()
	read, ok := ReadEventFinding(map[string]string{FindingAnnotation: f.Annotation()})
	if !ok {
		t.Fatalf("cannot read %s", f.Annotation())
	}
	return read
}

func TestAnEventsFindingIsReadAsItWasWritten(t *testing.T) {
	got := readBack(t, NodeEventFinding(sharedFinding(2), began.Add(time.Millisecond)))
	want := EventFinding{
		Version: 1, Reason: "MountHung", ID: got.ID, Since: began, Owner: diagnose.OwnerStorage, Summary: "bank's volume hangs.", Evidence: "bank",
		Pods: []string{"bank/db-0", "bank/db-1"}, PodCount: 2, Volumes: []string{"bank-0", "bank-1"},
		Stage: "running", Objects: []Object{{Resource: facts.Claims, Namespace: "bank", Name: "data"}},
	}
	if diff := cmp.Diff(want, got); diff != "" || got.ID == "" {
		t.Error(diff, got.ID)
	}
	for _, value := range []string{"", "{", `{"reason":"MountHung"}`, `{"version":2,"reason":"MountHung"}`} {
		if f, ok := ReadEventFinding(map[string]string{FindingAnnotation: value}); ok {
			t.Errorf("%q was read as %+v", value, f)
		}
	}
}

func TestAPodsEventNamesNothingOfAnotherPod(t *testing.T) {
	f := sharedFinding(2)
	own := diagnose.AffectedPod{PodRef: facts.PodRef{Namespace: "shop", Name: "web"}, Summary: "this pod's volume hangs.", Stage: "mount", Volumes: []string{"www"}}
	f.Pods, f.Objects = append(f.Pods, own), append(f.Objects, facts.Object{Resource: facts.PersistentVolumes, Name: "pv"})
	want := EventFinding{
		Version: 1, Reason: f.Reason, ID: NodeEventFinding(f, began).ID, Since: began, Owner: f.Owner, Summary: own.Summary,
		Stage: "mount", Pods: []string{"shop/web"}, PodCount: 1, Volumes: []string{"www"},
	}
	if diff := cmp.Diff(want, readBack(t, PodEventFinding(f, own, began))); diff != "" {
		t.Error(diff)
	}
	f.Pods, want.Objects = []diagnose.AffectedPod{own}, []Object{{Resource: facts.PersistentVolumes, Name: "pv"}}
	if diff := cmp.Diff(want, readBack(t, PodEventFinding(f, own, began))); diff != "" {
		t.Errorf("as the finding's only pod: %s", diff)
	}
}

func TestAnEventsFindingIsBounded(t *testing.T) {
	f := sharedFinding(500)
	f.Summary, f.Evidence = strings.Repeat("€", 1<<16), strings.Repeat("x", 1<<16)
	whole := NodeEventFinding(f, began)
	if got := readBack(t, whole); len(whole.Annotation()) > 6<<10 || got.PodCount != 500 || !strings.HasSuffix(got.Summary, "€...") {
		t.Errorf("%d bytes: %+v", len(whole.Annotation()), got)
	}
}

func TestAResolvedEndsOnlyItsOwnEpisode(t *testing.T) {
	f, other := sharedFinding(1), sharedFinding(1)
	other.Subject = "another server"
	for name, c := range map[string]struct {
		end  EventFinding
		want bool
	}{
		"its own":                     {NodeEventFinding(f, began), true},
		"an earlier episode's":        {NodeEventFinding(f, began.Add(-time.Hour)), false},
		"another subject's":           {NodeEventFinding(other, began), false},
		"its condition's":             {EventFinding{Reason: f.Reason}, true},
		"that of another's condition": {EventFinding{Reason: "MountStale"}, false},
	} {
		if got := readBack(t, c.end).Ends(readBack(t, NodeEventFinding(f, began))); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
