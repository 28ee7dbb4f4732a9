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
	f := diagnose.Finding{Reason: "MountHung", Subject: "bank-nfs", Owner: diagnose.OwnerStorage, Summary: "bank's volume hangs.", Evidence: "bank"}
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
	own := diagnose.AffectedPod{PodRef: facts.PodRef{Namespace: "shop", Name: "web"}, Summary: "this pod's volume hangs."}
	f.Pods = append(f.Pods, own)
	got := PodEventFinding(f, own, began)
	if value := got.Annotation(); strings.Contains(value, "bank") || !strings.Contains(value, "shop/web") || got.PodCount != 1 || got.ID != NodeEventFinding(f, began).ID {
		t.Errorf("got %s", value)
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
