package episode

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var start = time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)

func findingOn(pod string) diagnose.Finding {
	return diagnose.Finding{
		Reason: "VolumeNotAttached", Owner: diagnose.OwnerStorage, Since: start,
		Pods: []diagnose.AffectedPod{{PodRef: facts.PodRef{Namespace: "shop", Name: pod, UID: pod}}},
	}
}

// update writes every pending Event too.
func update(tracker *Tracker, after time.Duration, findings ...diagnose.Finding) Changes {
	changes := tracker.Update(diagnose.Diagnosis{Findings: findings}, start.Add(after))
	for _, event := range tracker.PendingEvents() {
		event.Done(Record{Text: event.Text, Since: event.Since, At: start.Add(after)})
	}
	return changes
}

func TestAnEpisodeGoesThroughEachPhaseOnce(t *testing.T) {
	sure, unsure := findingOn("db"), findingOn("db")
	unsure.Tentative = true
	tracker := NewTracker(start.Add(-time.Hour))
	update(tracker, 0, unsure)
	e := tracker.episodes[0]
	var all Changes
	for i, step := range []struct {
		findings []diagnose.Finding
		want     phase
	}{
		{[]diagnose.Finding{unsure}, tentative},
		{[]diagnose.Finding{sure}, announced},
		{[]diagnose.Finding{unsure}, announced}, // It has lasted long enough for its condition, but is not confirmed.
		{[]diagnose.Finding{sure}, raised},
		{[]diagnose.Finding{unsure}, raised},
		{nil, raised},
		{nil, ended},
	} {
		changes := update(tracker, time.Duration(i+1)*50*time.Second, step.findings...)
		if all.Announced, all.Ended = append(all.Announced, changes.Announced...), append(all.Ended, changes.Ended...); e.phase != step.want {
			t.Errorf("step %d: got phase %d, want %d", i, e.phase, step.want)
		}
	}
	if update(tracker, time.Hour); len(all.Announced) != 1 || len(all.Ended) != 1 || tracker.Len() != 0 {
		t.Errorf("got %+v, and %d episodes are still held", all, tracker.Len())
	}
}

func TestATentativeEpisodeLeavesNoTrace(t *testing.T) {
	tracker, f := NewTracker(start), findingOn("db")
	f.Tentative = true
	update(tracker, 0, f)
	if changes := update(tracker, time.Second); len(changes.Ended) != 0 || tracker.Len() != 0 {
		t.Errorf("got %+v, and %d episodes are still held", changes, tracker.Len())
	}
}

func TestALongIncidentForgetsThePodsThatLeftIt(t *testing.T) {
	tracker := NewTracker(start)
	for minute := range 180 {
		update(tracker, time.Duration(minute)*time.Minute, findingOn(fmt.Sprint("pod-", minute)))
	}
	if held := len(tracker.episodes[0].warnings); held < 60 || held > 62 {
		t.Errorf("%d Warnings are held", held)
	}
}
