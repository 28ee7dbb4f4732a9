//go:build release

package release

import (
	"path/filepath"
	"runtime"
	"testing"
)

const platform = runtime.GOOS + "/" + runtime.GOARCH

// goBuild has the flags of a release's plugin, whose compiled packages it reuses.
const goBuild = `CGO_ENABLED=0 go build -trimpath -buildvcs=auto -ldflags='-s -w' -o bin/ ./cmd/nodesleuth`

func TestACloneBuildsAndKnowsItsVersion(t *testing.T) {
	url, commit := publish(t)
	dir := clone(t, url)
	agent := filepath.Join(dir, "bin/nodesleuth")

	shell(t, dir, "make build")
	wantBuild(t, build{tag, commit, "clean", platform, true}, agent)
	wantBuild(t, build{tag, commit, "clean", platform, true}, filepath.Join(dir, "bin/kubectl-sleuth"))
	wantDiagnosis(t, agent)

	shell(t, dir, goBuild)
	wantBuild(t, build{tag, commit, "clean", platform, false}, agent)
	shell(t, dir, "echo >>README.md; "+goBuild)
	wantBuild(t, build{tag + "+dirty", commit, "dirty", platform, false}, agent)

	// Go itself does not take a worktree for a repository, and would describe the one around it.
	next := shell(t, dir, "git worktree add -q nested; cd nested; git commit -q --allow-empty -m Next; touch new; git rev-parse HEAD")
	shell(t, dir, "make -C nested build")
	wantBuild(t, build{"v0.0.0-20260102030405-" + next[:12] + "+dirty", next, "dirty", platform, true}, filepath.Join(dir, "nested/bin/nodesleuth"))
}

func TestASourceArchiveKnowsItsVersion(t *testing.T) {
	url, commit := publish(t)
	dir := clone(t, url)
	shell(t, dir, "git archive --prefix=unpacked/ HEAD | tar --extract; git commit -q --allow-empty -m Other; cd unpacked; "+goBuild)
	wantBuild(t, build{tag, commit, "unknown", platform, false}, filepath.Join(dir, "unpacked/bin/nodesleuth"))
	if stamp := shell(t, dir, "unpacked/deploy/release/version.sh ldflags"); stamp != "" {
		t.Errorf("make would stamp it with %s", stamp)
	}
}

func TestCopiedSourceClaimsNoVersion(t *testing.T) {
	url, _ := publish(t)
	dir := clone(t, url)
	shell(t, dir, "rm -rf .git; "+goBuild)
	wantBuild(t, build{"unknown", "unknown", "unknown", platform, false}, filepath.Join(dir, "bin/nodesleuth"))
}

func TestGoInstallKnowsItsVersion(t *testing.T) {
	url, _ := publish(t)
	proxy, scratch := t.TempDir(), t.TempDir()
	versions := filepath.Join(proxy, module, "@v")
	shell(t, scratch, `
		git clone -q "$1" .
		mkdir -p "$4" .git/info; cp go.mod "$4/$3.mod"
		echo '* -export-subst' >.git/info/attributes # As Go does when it packs a module.
		git archive --prefix="$2@$3/" --output="$4/$3.zip" HEAD
		echo "$3" >"$4/list"; echo "{\"Version\": \"$3\"}" >"$4/$3.info"`, url, module, tag, versions)

	// The made-up version must stay out of the machine's module cache, which serves the dependencies.
	installed := t.TempDir()
	shell(t, "../..", "go mod download")
	shell(t, installed, `
		dependencies=$(go env GOMODCACHE)/cache/download
		export GOPROXY=file://$1,file://$dependencies GOPRIVATE= GOSUMDB=off GOMODCACHE=$PWD/modules GOBIN=$PWD CGO_ENABLED=0
		go install -modcacherw -trimpath -ldflags='-s -w' "$2"`, proxy, module+"/cmd/nodesleuth@"+tag)
	wantBuild(t, build{tag, "unknown", "clean", platform, false}, filepath.Join(installed, "nodesleuth"))
}
