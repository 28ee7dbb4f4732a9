package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/render"
)

func TestABundleIsReplayedHoweverItIsGiven(t *testing.T) {
	const stored = "../../agent/bundle/testdata/version-1-configured.tar.gz"
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	archive, err := os.ReadFile(stored)
	must(err)
	dir, others := t.TempDir(), t.TempDir()
	pipe, cut := filepath.Join(others, "pipe"), filepath.Join(others, "cut.tar.gz")
	must(exec.CommandContext(t.Context(), "tar", "-xf", stored, "-C", dir).Run())
	must(os.WriteFile(cut, archive[:len(archive)/2], 0o600))
	must(syscall.Mkfifo(pipe, 0o600))
	go func() { _ = os.WriteFile(pipe, archive, 0o600) }()

	const replayed = "BadOption: a mount has an odd option."
	for args, want := range map[string]struct {
		status int
		text   string
	}{
		stored: {1, replayed}, "": {1, replayed}, "-": {1, replayed}, dir: {1, replayed}, pipe: {1, replayed},
		"-o yaml " + stored:               {1, "reason: BadOption"},
		cut:                               {2, "cut.tar.gz: the bundle is damaged (it has been cut short)"},
		"testdata/excerpts.txt " + stored: {2, "give it alone"},
	} {
		var out strings.Builder
		root := newRootCommand()
		root.SetArgs(append([]string{"analyze"}, strings.Fields(args)...))
		root.SetIn(bytes.NewReader(archive))
		root.SetOut(&out)
		if status := render.ExitStatus(root.ExecuteContext(t.Context()), "nodesleuth", &out); status != want.status || !strings.Contains(out.String(), want.text) {
			t.Errorf("analyze %s: got %d: %s", args, status, &out)
		}
	}
}
