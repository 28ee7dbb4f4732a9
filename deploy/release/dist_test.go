//go:build release

package release

import (
	"crypto/sha256"
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"go/version"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// newestGlibc is the one that docs/compatibility.md asks of a host.
const newestGlibc = "2.34"

func TestDist(t *testing.T) {
	url, commit := publish(t)
	first := clone(t, url)
	shell(t, first, "make dist")
	dist := t.TempDir()
	shell(t, first, `mv bin/dist/* "$1"; rm -rf "$PWD"`, dist)

	t.Run("checksums", func(t *testing.T) {
		checked := shell(t, dist, "sha256sum --check --strict SHA256SUMS | cut -d : -f 1 | sort")
		if present := shell(t, dist, "ls | grep -v SHA256SUMS | sort"); checked != present {
			t.Errorf("checked:\n%s\npresent:\n%s", checked, present)
		}
	})
	t.Run("another clone gives the same bytes", func(t *testing.T) {
		shell(t, t.TempDir(), `umask 077; export TZ=XYZ-9; git clone -q "$1" .; make dist; diff --recursive bin/dist "$2"`, url, dist)
	})
	for arch, machine := range map[string]string{"amd64": "x86_64", "arm64": "aarch64"} {
		t.Run(arch, func(t *testing.T) { testArchive(t, dist, commit, arch, machine) })
	}
	t.Run("krew", func(t *testing.T) { testKrew(t, dist) })
	t.Run("chart", func(t *testing.T) {
		rendered := shell(t, dist, `helm template nodesleuth "$1" --namespace=nodesleuth --set=image.repository=example.com/agent`, "nodesleuth-"+tag[1:]+".tgz")
		if !strings.Contains(rendered, "example.com/agent:"+tag) {
			t.Errorf("the image's tag is not %s:\n%s", tag, rendered)
		}
	})
}

func testArchive(t *testing.T, dist, commit, arch, machine string) {
	name, dir := "nodesleuth-"+tag+"-linux-"+arch, t.TempDir()
	shell(t, dir, `tar --extract --file "$1"`, filepath.Join(dist, name+".tar.gz"))
	dir = filepath.Join(dir, name)
	program := func(name string) []string {
		if arch == runtime.GOARCH {
			return []string{filepath.Join(dir, "bin", name)}
		}
		return []string{"qemu-" + machine, "-L", "/usr/" + machine + "-linux-gnu", filepath.Join(dir, "bin", name)}
	}
	wantBuild(t, build{tag, commit, "clean", "linux/" + arch, true}, program("nodesleuth")...)
	wantBuild(t, build{tag, commit, "clean", "linux/" + arch, false}, program("kubectl-sleuth")...)
	wantDiagnosis(t, program("nodesleuth")...)
	shell(t, dir, `ls LICENSE docs/install.md deploy/{nodesleuth.yaml,chart/nodesleuth/Chart.yaml,systemd/nodesleuth.service}
		test -x deploy/systemd/make-kubeconfig.sh; test -x bin/kubectl_complete-sleuth`)

	agent, err := elf.Open(filepath.Join(dir, "bin/nodesleuth"))
	must(t, err)
	defer func() { _ = agent.Close() }()
	symbols, err := agent.ImportedSymbols()
	must(t, err)
	for _, symbol := range symbols {
		if needed, ok := strings.CutPrefix(symbol.Version, "GLIBC_"); ok && version.Compare("go"+needed, "go"+newestGlibc) > 0 {
			t.Errorf("%s needs glibc %s: build a release on Debian 12", symbol.Name, needed)
		}
	}
}

func wantDiagnosis(t *testing.T, agent ...string) {
	t.Helper()
	log, err := filepath.Abs("testdata/kubelet.log")
	must(t, err)
	out := shell(t, "/", `"${@:2}" analyze <"$1" || echo "exit status $?"`, append([]string{log}, agent...)...)
	if !strings.Contains(out, "NodeAuthorizerLag") || !strings.HasSuffix(out, "exit status 1") {
		t.Errorf("%s analyze:\n%s", agent, out)
	}
}

func testKrew(t *testing.T, dist string) {
	content, err := os.ReadFile(filepath.Join(dist, "sleuth.yaml"))
	must(t, err)
	var manifest struct {
		Spec struct {
			Version   string
			Platforms []struct {
				Selector         struct{ MatchLabels struct{ OS, Arch string } }
				URI, SHA256, Bin string
			}
		}
	}
	must(t, yaml.Unmarshal(content, &manifest))
	if manifest.Spec.Version != tag || len(manifest.Spec.Platforms) == 0 {
		t.Fatalf("got %s", content)
	}
	for _, p := range manifest.Spec.Platforms {
		path := filepath.Join(dist, strings.TrimPrefix(p.URI, "https://"+module+"/releases/download/"+tag+"/"))
		archive, err := os.ReadFile(path)
		must(t, err)
		if sum := fmt.Sprintf("%x", sha256.Sum256(archive)); sum != p.SHA256 {
			t.Errorf("%s has the checksum %s, not %s", p.URI, sum, p.SHA256)
		}
		dir := t.TempDir()
		shell(t, dir, `tar --extract --file "$1"; ls LICENSE`, path)
		info, err := buildinfo.ReadFile(filepath.Join(dir, p.Bin))
		must(t, err)
		for key, value := range map[string]string{"GOOS": p.Selector.MatchLabels.OS, "GOARCH": p.Selector.MatchLabels.Arch} {
			if !slices.Contains(info.Settings, debug.BuildSetting{Key: key, Value: value}) {
				t.Errorf("%s was not built with %s=%s: %v", p.URI, key, value, info.Settings)
			}
		}
	}
}
