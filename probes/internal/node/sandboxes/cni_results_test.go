package sandboxes

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestTheCacheOfResultsShowsWhenCallsSucceeded(t *testing.T) {
	dir, written := t.TempDir(), time.Unix(1_900_000_000, 0)
	first, second := written.Add(time.Minute), written.Add(2*time.Minute)
	for _, name := range []string{"lab-1-eth0", "cni-loopback-2-lo"} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.WriteFile(path, []byte("{}"), 0o644), os.Chtimes(path, written, written)); err != nil {
			t.Fatal(err)
		}
	}
	var results cniResults
	results.refresh(dir, time.Time{}, first)
	if err := os.Remove(filepath.Join(dir, "lab-1-eth0")); err != nil {
		t.Fatal(err)
	}
	results.refresh(dir, time.Time{}, second)
	if !slices.Equal(results.added, []facts.Span{{First: written, Last: written}}) || !slices.Equal(results.deleted, []facts.Span{{First: first, Last: second}}) {
		t.Errorf("got %+v", results)
	}
}
