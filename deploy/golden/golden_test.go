package golden

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/agent/analyze"
	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/render"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var update = flag.Bool("update", false, "write the outputs to want.txt, and compact the scenes' files")

// scene collects what is said of one directory.
type scene struct {
	t   *testing.T
	dir string
	out bytes.Buffer
	// agent is the answer that today's rules give for the snapshot. It is nil if the scene has none.
	agent *api.Node
}

func TestScenes(t *testing.T) {
	dirs, err := filepath.Glob("testdata/*")
	if len(dirs) == 0 {
		t.Fatalf("no scenes: %v", err)
	}
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			s := &scene{t: t, dir: dir}
			s.replayAgent()
			s.replayAnalyze()
			s.replayPlugin()
			path := filepath.Join(dir, "want.txt")
			if *update {
				s.must(os.WriteFile(path, s.out.Bytes(), 0o644))
			}
			want, err := os.ReadFile(path)
			s.must(err)
			if diff := cmp.Diff(strings.Split(string(want), "\n"), strings.Split(s.out.String(), "\n")); diff != "" || len(want) == 0 {
				t.Errorf("the output has changed; if that is meant, run go test ./deploy/golden -update (-want +got):\n%s", diff)
			}
		})
	}
}

func (s *scene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) section(title string) { fmt.Fprintf(&s.out, "\n======== %s\n", title) }

func (s *scene) exit(err error) {
	fmt.Fprintf(&s.out, "exit status %d\n", render.ExitStatus(err, "error", &s.out))
}

// load reports false if the scene has no such file. A field that the type has lost is an error, so that no scene fades unnoticed.
func load[T any](s *scene, name string) (value T, ok bool) {
	path := filepath.Join(s.dir, name)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return value, false
	}
	s.must(err)
	if *update {
		content, err = compact(content)
		s.must(err)
		s.must(os.WriteFile(path, content, 0o644))
	}
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.DisallowUnknownFields()
	s.must(decoder.Decode(&value))
	return value, true
}

func (s *scene) replayAgent() {
	recorded, ok := load[facts.Scene](s, "snapshot.json")
	if !ok {
		return
	}
	s.section("the agent")
	for _, f := range diagnose.Diagnose(recorded.Snapshot, recorded.Time).Findings {
		switch {
		case f.NoEvent:
			fmt.Fprintf(&s.out, "%s: no Event\n", f.Reason)
			continue
		case f.Tentative:
			fmt.Fprintf(&s.out, "%s: tentative\n", f.Reason)
			continue
		case f.RaisesCondition(f.Since, recorded.Snapshot.Node.Booted, recorded.Time):
			fmt.Fprintf(&s.out, "%s: raises %s\n", f.Reason, f.Condition())
		default:
			fmt.Fprintf(&s.out, "%s: no condition\n", f.Reason)
		}
		fmt.Fprintf(&s.out, "  %s\n", f.Message(f.Since, ""))
		for _, pod := range f.Pods {
			fmt.Fprintf(&s.out, "  %s: %s\n", pod, f.PodMessage(pod, f.Since))
		}
	}
	check := api.NewPass(diagnose.NewRulebook(diagnose.Tuning{}), recorded.Snapshot, recorded.Time).Check(true)
	s.agent = &check.Node
	s.section("nodesleuth check")
	s.exit(render.Check(&s.out, render.Text, check))
	s.section("nodesleuth check -o json")
	s.must(render.WriteJSON(&s.out, check))
}

func (s *scene) replayAnalyze() {
	log, err := os.ReadFile(filepath.Join(s.dir, "kubelet.log"))
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	s.must(err)
	s.section("nodesleuth analyze")
	report, err := analyze.Run(s.t.Context(), []string{"-"}, analyze.Options{Stdin: bytes.NewReader(log)})
	s.must(err)
	s.must(report.Print(render.NewPage(&s.out)))
	s.exit(report.Outcome())
	s.section("nodesleuth analyze -o json")
	s.must(render.WriteJSON(&s.out, report))
}
