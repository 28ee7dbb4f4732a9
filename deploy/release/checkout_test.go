//go:build release

package release

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"
)

const (
	module = "github.com/nodesleuth/nodesleuth"
	tag    = "v1.2.3"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shell runs a script in dir, with args as $1 and so on, and returns what it printed.
func shell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", append([]string{"-euo", "pipefail", "-c", script, "bash"}, args...)...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "MAKEFLAGS=",
		"GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_AUTHOR_DATE=2026-01-02T03:04:05Z",
		"GIT_COMMITTER_NAME=Test", "GIT_COMMITTER_EMAIL=test@example.com", "GIT_COMMITTER_DATE=2026-01-02T03:04:05Z")
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s%s", script, args, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// publish commits the files of this tree, as they are now, to a new repository, and tags them.
func publish(t *testing.T) (url, commit string) {
	t.Helper()
	dir := t.TempDir()
	shell(t, "../..", `git -c safe.directory="$PWD" ls-files -z --cached --others --exclude-standard | tar --create --null --files-from=- --ignore-failed-read | tar --extract --no-same-owner --directory="$1"`, dir)
	return "file://" + dir, shell(t, dir, `git init -q; git add .; git commit -qm Release; git tag -am Release "$1"; git rev-parse HEAD`, tag)
}

func clone(t *testing.T, url string) string {
	t.Helper()
	dir := t.TempDir()
	shell(t, dir, `git clone -q "$1" .`, url)
	return dir
}

// build is the JSON of the subcommand version, but for Go's own version.
type build struct {
	Version, Commit, Tree, Platform string
	Cgo                             bool
}

// wantBuild runs a program far from its source.
func wantBuild(t *testing.T, want build, command ...string) {
	t.Helper()
	var got build
	must(t, json.Unmarshal([]byte(shell(t, "/", `"$@" version -o json`, command...)), &got))
	if got != want {
		t.Errorf("%s: got %+v, want %+v", command, got, want)
	}
	if text := shell(t, "/", `"$@" version`, command...); !strings.Contains(text, "sleuth "+want.Version+"\n") || !strings.Contains(text, want.Commit) {
		t.Errorf("%s: got\n%s\nwant %+v", command, text, want)
	}
}
