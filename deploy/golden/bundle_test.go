package golden

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/bundle"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/render"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// The facts are redacted on their way into a bundle, and that must change no word of the answer.
func TestABundleOfEachSceneReplaysToTheSameAnswer(t *testing.T) {
	paths, err := filepath.Glob("testdata/*/snapshot.json")
	if len(paths) == 0 {
		t.Fatalf("no scenes: %v", err)
	}
	for _, path := range paths {
		s := &scene{t: t, dir: filepath.Dir(path)}
		recorded, _ := load[facts.Scene](s, "snapshot.json")
		pass := api.NewPass(diagnose.Rulebook{}, recorded.Snapshot, recorded.Time)
		archive, manifest, err := bundle.Write(bundle.Contents{Look: &bundle.Look{Pass: pass, IsRoot: true}})
		s.must(err)
		read, err := bundle.Read(bytes.NewReader(archive))
		s.must(err)
		replay, err := read.Replay()
		s.must(err)

		var want, got bytes.Buffer
		s.must(render.WriteJSON(&want, pass.Check(true)))
		s.must(render.WriteJSON(&got, replay.Check))
		if diff := cmp.Diff(want.String(), got.String()); diff != "" || len(replay.Warnings)+len(manifest.LeftOut) > 0 {
			t.Errorf("%s: %q, %q (-live +replayed):\n%s", s.dir, replay.Warnings, manifest.LeftOut, diff)
		}
	}
}
