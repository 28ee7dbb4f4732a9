package diagnose_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestAPersonWaitsForEvidenceButForNoDelay(t *testing.T) {
	for name, c := range map[string]struct {
		now            int
		stopped, stale bool
		want           int
	}{
		"before its Event": {now: 3, stopped: true, want: 1},
		"after its Event":  {now: 30, stopped: true, want: 1},
		"only a blink":     {now: 1, stopped: true},
		"thin and young":   {now: 3},
		"thin and old":     {now: 30},
		"with unsure pods": {now: 3, stopped: true, stale: true},
	} {
		s := ruletest.NewScene()
		pod := s.Pod("db")
		pod.State, pod.Stopped = facts.PodLeaving, c.stopped
		s.Mounts.BadMetadata = []facts.BadMetadata{{Mount: facts.VolumeMount{PodDirUID: pod.DirUID, Name: "pv-1"}, Since: ruletest.Start}}
		diagnosis := diagnose.Diagnose(&s.Snapshot, ruletest.At(c.now))
		if c.stale {
			diagnosis = diagnosis.WithStalePods()
		}
		if len(diagnosis.Findings) != 1 || len(diagnosis.Evident()) != c.want {
			t.Fatalf("%s: got %+v", name, diagnosis.Findings)
		}
		if f := diagnosis.Findings[0]; !f.Harms(pod.UID, "pv-1") || f.Harms(pod.UID, "pv") || f.Harms("other", "pv-1") {
			t.Errorf("%s: it is about the wrong volume: %+v", name, f)
		}
	}
}
