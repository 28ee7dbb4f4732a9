// Package docs tests the manual as a whole. The tests that hold a page to the code are beside that code.
package docs

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = ".."

var (
	codeBlock = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")
	link      = regexp.MustCompile(`\]\(([^)#\s]*)(?:#([^)\s]+))?\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.+)$`)
	// GitHub makes an anchor of a heading by dropping these, and putting hyphens for spaces.
	punctuation = regexp.MustCompile(`[^\w -]`)
	pagePath    = regexp.MustCompile(`\bdocs/[\w-]+\.md`)
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

// pages returns the README and the pages in this directory.
func pages(t *testing.T) []string {
	t.Helper()
	paths, err := filepath.Glob("*.md")
	must(t, err)
	return append(paths, filepath.Join(root, "README.md"))
}

func prose(t *testing.T, page string) string {
	t.Helper()
	return codeBlock.ReplaceAllString(read(t, page), "")
}

func anchors(t *testing.T, page string) (names []string) {
	t.Helper()
	for _, match := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

func TestTheManualIsShort(t *testing.T) {
	const limit = 20_000
	words := 0
	for _, page := range pages(t) {
		if page != "reasons.md" { // It is generated, and is for look-up.
			words += len(strings.Fields(read(t, page)))
		}
	}
	if words >= limit {
		t.Errorf("the manual has %d words, and must stay under %d: move details to a runbook or to the code", words, limit)
	}
}

func TestEveryLinkResolves(t *testing.T) {
	for _, page := range append(pages(t), filepath.Join(root, "CHANGELOG.md")) {
		for _, match := range link.FindAllStringSubmatch(prose(t, page), -1) {
			path, anchor, target := match[1], match[2], page
			if strings.Contains(path, "://") {
				continue
			}
			if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(t, target), anchor) {
				t.Errorf("%s: %s has no heading for #%s", page, target, anchor)
			}
		}
	}
}

func TestTheREADMEListsEveryPage(t *testing.T) {
	readme := read(t, filepath.Join(root, "README.md"))
	for _, page := range pages(t) {
		if filepath.Dir(page) == "." && !strings.Contains(readme, "](docs/"+page+") |") {
			t.Errorf("its table lacks %s", page)
		}
	}
}

func TestTheCodeNamesOnlyPagesThatExist(t *testing.T) {
	for _, dir := range []string{".ci", ".github", "agent", "bpf", "cmd", "deploy", "probes"} {
		must(t, filepath.WalkDir(filepath.Join(root, dir), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			for _, page := range pagePath.FindAllString(read(t, path), -1) {
				if _, err := os.Stat(filepath.Join(root, page)); err != nil {
					t.Errorf("%s: %v", path, err)
				}
			}
			return nil
		}))
	}
}

// The steps of "Add a reason" and "Add a probe" are taken in an overlay, so the tree stays as it is.
func TestTheTutorialsWork(t *testing.T) {
	var examples []string
	for _, match := range codeBlock.FindAllStringSubmatch(read(t, "development.md"), -1) {
		if match[1] == "go" {
			examples = append(examples, match[2])
		}
	}
	if len(examples) != 3 {
		t.Fatalf("got %d examples, want a reason, its test and a probe", len(examples))
	}
	insertAfter := func(path, marker, text string) string {
		before, after, found := strings.Cut(read(t, filepath.Join(root, path)), marker)
		if !found {
			t.Fatalf("%s lacks %q", path, marker)
		}
		return before + marker + text + after
	}
	const mount, load = "agent/diagnose/internal/mount/", "probes/internal/node/load"
	files := map[string]string{
		mount + "quota_exceeded.go":      examples[0],
		mount + "quota_exceeded_test.go": examples[1],
		mount + "reasons.go":             insertAfter(mount+"reasons.go", "var Reasons = []rule.Entry{\n", "volumeQuotaExceeded,\n"),
		load + "/probe.go":               examples[2],
		"probes/facts/probes.go":         insertAfter("probes/facts/probes.go", "const (\n", "LoadProbe ProbeName = \"load\"\n"),
		"probes/facts/snapshot.go":       insertAfter("probes/facts/snapshot.go", "type Snapshot struct {\n", "Load float64\n"),
		"probes/probes.go": strings.Replace(insertAfter("probes/probes.go", "return []Probe{\n", "load.NewProbe(env),\n"),
			"import (\n", "import (\n\"github.com/nodesleuth/nodesleuth/"+load+"\"\n", 1),
	}

	replace := map[string]string{}
	for path, content := range files {
		replace[path] = filepath.Join(t.TempDir(), filepath.Base(path))
		must(t, os.WriteFile(replace[path], []byte(content), 0o600))
	}
	overlay := filepath.Join(t.TempDir(), "overlay.json")
	content, err := json.Marshal(map[string]any{"Replace": replace})
	must(t, err)
	must(t, os.WriteFile(overlay, content, 0o600))

	run := func(verb string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), "go", append([]string{verb, "-overlay", overlay}, args...)...)
		cmd.Dir = root
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("go %s: %v\n%s", verb, err, out)
		}
		return string(out)
	}
	run("build", "./probes")
	if out := run("test", "-v", "./agent/diagnose", "./"+mount); !strings.Contains(out, "--- PASS: TestVolumeQuotaExceeded ") {
		t.Errorf("the example's test did not run:\n%s", out)
	}
}
