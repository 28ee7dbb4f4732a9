package bundle

import (
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/agent/api"
)

func TestNoFileIsLostOrLeftHalfWritten(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("taken", []byte("old"), 0o644))
	must(t, os.WriteFile("forced", []byte("old"), 0o644))
	must(t, os.Symlink("taken", "link"))
	manifest := api.BundleManifest{Node: "n1", Time: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)}
	save := func(d Destination) error { return d.Save([]byte("new"), manifest, io.Discard, io.Discard) }
	for d, refusal := range map[Destination]string{
		{Path: "taken"}: "--force to replace it", {Path: "link", Force: true}: "a link", {Path: ".", Force: true}: "a directory", {Path: "absent/file"}: "absent",
	} {
		if err := d.Check(io.Discard); err == nil || !strings.Contains(err.Error(), refusal) {
			t.Errorf("%+v: got %v", d, err)
		}
	}
	for _, d := range []Destination{{}, {Path: "-"}, {Path: "fresh"}, {Path: "forced", Force: true}} {
		must(t, d.Check(io.Discard))
		must(t, save(d))
	}
	// Each name may be taken after the check.
	for _, d := range []Destination{{}, {Path: "taken"}, {Path: "link"}} {
		if err := save(d); err == nil || !strings.Contains(err.Error(), "exists") {
			t.Errorf("%+v: got %v", d, err)
		}
	}

	files, err := os.ReadDir(".")
	must(t, err)
	got := map[string]string{}
	for _, file := range files {
		content, err := os.ReadFile(file.Name())
		must(t, err)
		info, err := file.Info()
		must(t, err)
		if got[file.Name()] = string(content); string(content) == "new" && info.Mode() != 0o600 {
			t.Errorf("%s has the mode %v", file.Name(), info.Mode())
		}
	}
	if diff := cmp.Diff(map[string]string{"taken": "old", "link": "old", "forced": "new", "fresh": "new", "nodesleuth-n1-20300102-030405.tar.gz": "new"}, got); diff != "" {
		t.Errorf("the files (-want +got):\n%s", diff)
	}
}
