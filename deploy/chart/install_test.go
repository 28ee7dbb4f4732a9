package chart

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// The commands that an install runs, for a cluster of $VERSION that has the API $GROUP. kubectl apply prints what it is given.
const standIns = `#!/bin/sh
case "${0##*/} $*" in
"kubectl "*"get --raw /version") [ -n "$VERSION" ] && printf '{\n  "major": "1",\n  "gitVersion": "%s",\n  "goVersion": "go1.99"\n}\n' "$VERSION" ;;
"kubectl "*"get --raw /apis") printf '{"kind":"APIGroupList","groups":[{"name":"apps"},{"name":"%s"}]}' "$GROUP" ;;
"kubectl apply -f -") cat ;;
"git describe --always") echo v1 ;;
"make image "* | "docker push "*) ;;
*) echo "$0 $* is not expected" >&2 && exit 1 ;;
esac
`

// install runs commands in the repository's root, and returns what they applied and what they complained of.
func install(t *testing.T, commands, version, group string) (applied, complaints string) {
	t.Helper()
	bin := t.TempDir()
	for _, name := range []string{"kubectl", "git", "make", "docker"} {
		must(t, os.WriteFile(filepath.Join(bin, name), []byte(standIns), 0o700))
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", commands)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = "../..", &stderr
	cmd.Env = []string{"PATH=" + bin + ":/usr/bin:/bin", "VERSION=" + version, "GROUP=" + group, "REPOSITORY=registry.example.com/nodesleuth", "TAG=v1"}
	out, err := cmd.Output()
	must(t, err)
	return string(out), stderr.String()
}

// firstInstall is a page's first block of commands that applies a manifest.
func firstInstall(t *testing.T, page string) string {
	t.Helper()
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(read(t, "../../"+page), -1) {
		if strings.Contains(block[1], "kubectl apply") {
			return block[1]
		}
	}
	t.Fatalf("%s shows no install", page)
	return ""
}

func TestTheFirstInstallIsConfinedWhereItCanBe(t *testing.T) {
	type features struct {
		Policies, Bindings, SCCs int
		Surge, Warned            bool
	}
	const openShift = "security.openshift.io"
	for _, page := range []string{"README.md", "docs/install.md"} {
		for _, c := range []struct {
			version, group string
			want           features
		}{
			{"v1.17.5", "batch", features{Warned: true}},
			{"v1.21.14-gke.700", "batch", features{Warned: true}},
			{"v1.22.0", "batch", features{Surge: true, Warned: true}},
			{"v1.29.4+k3s1", openShift, features{Surge: true, Warned: true, SCCs: 1}},
			{"v1.30.4-eks-a737599", "batch", features{Surge: true, Policies: 2, Bindings: 2}},
			{"v1.34.3", openShift, features{Surge: true, Policies: 2, Bindings: 2, SCCs: 1}},
			{"v1.100.0", "batch", features{Surge: true, Policies: 2, Bindings: 2}},
		} {
			applied, complaints := install(t, firstInstall(t, page), c.version, c.group)
			r, what := parse(t, applied), fmt.Sprint(page, " on ", c.version)
			want(t, what, features{
				Policies: len(r.policies()), Bindings: strings.Count(applied, "\nkind: ValidatingAdmissionPolicyBinding\n"), SCCs: len(r.sccs()),
				Surge: r.daemonSet().Spec.UpdateStrategy.RollingUpdate.MaxSurge != nil, Warned: strings.Contains(complaints, "nothing confines"),
			}, c.want)
			want(t, what, r.pod().Containers[0].Image, "registry.example.com/nodesleuth:v1")
		}
	}
}

func TestNoManifestIsGuessed(t *testing.T) {
	for _, c := range []struct{ args, version, cause string }{
		{"a/b:v1", "", "cannot ask the cluster"},
		{"a/b:v1 --context=prod", "unknown", "no version"},
		{"a/b:v1", "v1.16.15", "1.17 or later"},
		{"", "v1.34.3", "give the agent's image"},
		{"--context=prod", "v1.34.3", "give the agent's image"},
		{"'a|b'", "v1.34.3", "give the agent's image"},
	} {
		if applied, complaints := install(t, "! deploy/manifest.sh "+c.args, c.version, "batch"); applied != "" || !strings.Contains(complaints, c.cause) {
			t.Errorf("%+v: got %q and %q", c, applied, complaints)
		}
	}
}
