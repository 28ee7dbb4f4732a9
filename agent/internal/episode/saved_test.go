package episode

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// It fails if an Event comes to rest on a part of a finding that Saved lacks.
func TestTheFindingOfEachRecordedSceneGivesTheSameEventOnceSaved(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	texts := func(tracker *Tracker) map[string]string {
		all := map[string]string{}
		for _, event := range tracker.PendingEvents() {
			all[event.Data.ID] = event.Message + event.Data.Annotation()
		}
		return all
	}
	paths, err := filepath.Glob("../../../deploy/golden/testdata/*/snapshot.json")
	must(err)
	var compared int
	for _, path := range paths {
		var scene facts.Scene
		content, err := os.ReadFile(path)
		must(err)
		must(json.Unmarshal(content, &scene))
		first, next, end := NewTracker(time.Time{}), NewTracker(time.Time{}), scene.Time.Add(time.Minute)
		first.Update(diagnose.Diagnose(scene.Snapshot, scene.Time).ForReport(), scene.Time)
		first.Update(diagnose.Diagnosis{}, end.Add(-clearAfter))
		first.Update(diagnose.Diagnosis{}, end)

		var saved []Saved
		content, err = json.Marshal(first.Save())
		must(err)
		must(json.Unmarshal(content, &saved))
		next.Restore(saved, scene.Snapshot.Node.Name, end)
		if diff := cmp.Diff(texts(first), texts(next)); diff != "" {
			t.Errorf("%s (-before +after):\n%s", path, diff)
		}
		compared += len(saved)
	}
	if compared < 50 {
		t.Errorf("only %d Events were compared", compared)
	}
}
