package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/nodesleuth/nodesleuth/agent/render"
)

// files has each file's content by its path.
type files map[string]string

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func packed(text string, newWriter func(io.Writer) io.WriteCloser) string {
	var out strings.Builder
	w := newWriter(&out)
	must(io.WriteString(w, text))
	must(0, w.Close())
	return out.String()
}

func gzipped(text string) string {
	return packed(text, func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) })
}

func xzed(text string) string {
	return packed(text, func(w io.Writer) io.WriteCloser { return must(xz.NewWriter(w)) })
}

func zstded(text string) string {
	return packed(text, func(w io.Writer) io.WriteCloser { return must(zstd.NewWriter(w)) })
}

var archived = time.Date(2024, 3, 2, 0, 0, 0, 0, time.UTC)

func (f files) tar() string {
	var out strings.Builder
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		must(0, w.WriteHeader(&tar.Header{Name: name, Size: int64(len(f[name])), ModTime: archived}))
		must(io.WriteString(w, f[name]))
	}
	must(0, w.Close())
	return out.String()
}

func (f files) zip() string {
	var out strings.Builder
	w := zip.NewWriter(&out)
	for name, content := range f {
		must(io.WriteString(must(w.CreateHeader(&zip.FileHeader{Name: strings.ReplaceAll(name, "/", `\`), Method: zip.Deflate, Modified: archived})), content))
	}
	must(0, w.Close())
	return out.String()
}

func (f files) dir(t *testing.T) string {
	dir := t.TempDir()
	for name, content := range f {
		path := filepath.Join(dir, name)
		must(0, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600), os.Chtimes(path, archived, archived)))
	}
	return dir
}

func noise() string {
	content := make([]byte, 20<<10)
	must(rand.NewChaCha8([32]byte{}).Read(content))
	return string(content)
}

// unrelated has what a support bundle holds beside the logs that matter.
func unrelated() files {
	controller := strings.Repeat(`E0301 10:00:01.000000 1 reflector.go:1] Failed to watch *v1.Pod: Get "https://10.96.0.1:443/api/v1/pods": dial tcp 10.96.0.1:443: connect: connection refused`+"\n", 9)
	return files{
		"README": "Collected by a script.\n", "core": noise(), "empty.log": "", "meta.json": "{\n  \"version\": 3\n}\n", "broken.json": "{\n \"a\": 1,\n \"b\": [",
		"pods/kube-system_attacher/0.log": controller, "node-a/kube-proxy.log": controller, "node-a/auth.log": "Mar  1 10:00:00 other-1 sshd[4]: Failed password\n",
		"pods.yaml": "apiVersion: v1\nitems:\n- kind: ConfigMap\n  data:\n    runbook: 'MountVolume.SetUp failed for volume \"a\" : wrong fs type'\n",
	}
}

const harmless = "I0301 10:00:01.000001       7 file.go:12] Anything\n"

func TestABundlesNodesStayApartInEveryContainer(t *testing.T) {
	a, bundle := onHost(incident(), "node-1"), unrelated()
	maps.Copy(bundle, files{
		"node-a/kubelet.log.2.gz": gzipped(fill(a[:40], "$TEXT\n", "")), "node-a/kubelet.log.3.xz": xzed(harmless), "node-a/logs/dmesg.zst": zstded("[ 12.000000] EXT4-fs (sdb): Remounting filesystem read-only\n"),
		"node-b/kubelet.log": fill(onHost(incident(), "node-2"), "$TEXT\n", ""), "node-c/dmesg.txt": "[ 12.000000] nfs: server nas not responding, still trying\n",
		"node-d.zip": files{"journal.txt": day("node-d", during(900, 1200, refused))}.zip(),
	})
	// The first names its node in an error. The others are known by their files.
	want := []string{"APIServerConnectionRefused node-d", "FilesystemReadOnly n1", "MountAccessDenied node-b/kubelet", "MountHung node-c/dmesg.txt", "NodeAuthorizerLag n1"}
	check := func(t *testing.T, in io.Reader, args ...string) {
		report := analyzeJSON(t, in, args...)
		var got []string
		for _, f := range report.Findings {
			got = append(got, string(f.Reason)+" "+f.Node+f.Input[max(0, strings.LastIndex(f.Input, "node-")):])
			if !f.Since.IsZero() && f.Since.Year() != archived.Year() {
				t.Errorf("%s is of %v", f.Reason, f.Since)
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) || !strings.Contains(strings.Join(report.Warnings, " "), "README") {
			t.Errorf("got %q, and %q", got, report.Warnings)
		}
	}
	t.Run("directory", func(t *testing.T) { check(t, nil, bundle.dir(t)) })
	for name, content := range map[string]string{"tar": bundle.tar(), "tar.gz": gzipped(bundle.tar()), "tar.xz": xzed(bundle.tar()), "tar.zst": zstded(bundle.tar()), "zip": bundle.zip()} {
		t.Run(name, func(t *testing.T) {
			check(t, strings.NewReader(content))
			check(t, nil, filepath.Join(files{"x": content}.dir(t), "x"))
		})
	}
}

func TestRotatedFilesAreReadFromTheOldest(t *testing.T) {
	lines := onHost(incident(), "node-1")
	i := slices.IndexFunc(lines, func(l logLine) bool { return strings.Contains(l.text, "startup duration") })
	for _, older := range []string{"kubelet.log.1", "kubelet.log-20240301.gz", "kubelet.1.log"} {
		report := analyzeJSON(t, nil, files{older: fill(lines[:i], "$ISO $HOST kubelet[7]: $TEXT\n", ""), "kubelet.log": fill(lines[i:], "$ISO $HOST kubelet[7]: $TEXT\n", "")}.dir(t))
		if len(report.Findings) != 1 || !strings.Contains(report.Findings[0].Message, "recovery at") {
			t.Errorf("%s: got %+v", older, report.Findings)
		}
	}
}

func TestOnlyWhatWasUnderstoodIsClear(t *testing.T) {
	clean := unrelated()
	clean["node-a/kubelet.log"] = harmless
	if out, err := analyzeText(strings.NewReader(clean.tar())); err != nil {
		t.Errorf("unrelated files give %v: %s", err, out)
	}
	long := gzipped(day("n1", during(0, 0)))
	with := func(name, content string) files { return files{"a/kubelet.log": harmless, name: content} }
	dangling := with("x", "").dir(t)
	must(0, os.Symlink("absent", dangling+"/system@1.journal~"))
	t.Chdir(files{"good": harmless, "notes": "hello\n", "empty": ""}.dir(t))
	for _, c := range []struct{ in, args, want string }{
		{"", "good notes", "notes: no line in it is recognised"},
		{"", "good empty", "empty: no line in it is recognised"},
		{"", dangling, "system@1.journal~: it was not read"},
		{long[:len(long)-20], "", "damaged or cut short"},
		{with("b/kubelet.log.gz", long[:len(long)/2]).tar(), "", "b/kubelet.log.gz: it is damaged or cut short"},
		{with("b/kubelet.log", "in a form that no one knows\n").zip(), "", "b/kubelet.log: no line in it is recognised"},
		{with("b/logs.7z", "7z\xbc\xaf\x27\x1c..").tar(), "", "b/logs.7z: it was not read"},
		{with("b/\x1b[2Jkubelet.log", harmless).tar()[:1200], "", "damaged or cut short"},
		{with("b.tar.gz", gzipped(files{"nodesleuth-bundle.json": "{}", "z.log": day("n1", during(0, 1200, refused))}.tar())).zip(), "", "given by itself"},
		{files{"b/log.txt": day("n1", during(0, 1200, refused)), "b/nodesleuth-bundle.json": "{}"}.zip(), "", "given by itself"},
		{files{"b/log.txt": day("n1", during(0, 1200, refused)), "b/nodesleuth-bundle.json": "{}"}.tar(), "", "given by itself"},
		{with("b/kubelet.log", harmless).tar()[:1024], "", "damaged or cut short"},
		{harmless + "\n" + strings.Repeat("2027-01-02 10:00:01 ERROR backend: disk 7 refused\n", 500), "", "hardly a line"},
	} {
		_, err := analyzeText(strings.NewReader(c.in), strings.Fields(c.args)...)
		if render.ExitStatus(err, "", io.Discard) != 2 || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestArchivesBeyondTheLimitsAreRefused(t *testing.T) {
	nested := harmless
	for range 6 {
		nested = gzipped(nested)
	}
	if _, err := analyzeText(strings.NewReader(nested)); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	var huge, many bytes.Buffer
	must(0, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "kubelet.log", Size: 17 << 30}))
	w := zip.NewWriter(&many)
	for i := range 50_001 {
		must(w.CreateRaw(&zip.FileHeader{Name: fmt.Sprint(i)}))
	}
	must(0, w.Close())
	for want, content := range map[string]string{
		"nested deeper than the limit of 6": files{"a.log": harmless, "b": nested}.tar(),
		"limit of 16 GiB":                   huge.String(),
		"limit of 50000 files":              many.String(),
		"limit of 500 times its size":       strings.Repeat(gzipped(strings.Repeat("x", 8<<20)), 200),
	} {
		if _, err := analyzeText(strings.NewReader(content)); render.ExitStatus(err, "", io.Discard) != 2 || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAnArchiveLeavesNoFileAndChoosesNoPath(t *testing.T) {
	dir := files{"work/tmp/keep": ""}.dir(t)
	t.Chdir(dir + "/work")
	t.Setenv("TMPDIR", dir+"/work/tmp")
	bundle := files{"../up.log": harmless, dir + "/absolute.log": harmless, "\x1b[2Jnotes": "hello"}
	for _, content := range []string{bundle.tar(), bundle.zip()} {
		if out, err := analyzeText(strings.NewReader(content)); err != nil || strings.Contains(out, "\x1b") || !strings.Contains(out, "recognised: 2") {
			t.Errorf("got %v: %q", err, out)
		}
	}
	if left := slices.Concat(must(filepath.Glob(dir+"/*")), must(filepath.Glob("*")), must(filepath.Glob("tmp/*"))); len(left) != 3 {
		t.Errorf("got %q", left)
	}
}
