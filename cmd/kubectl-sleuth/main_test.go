package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestACommandToPasteHasNoPasswordOfTheServers(t *testing.T) {
	for server, want := range map[string]string{
		"https://192.0.2.1:6443/k8s/c1":     "https://192.0.2.1:6443/k8s/c1",
		"https://u:z@q@192.0.2.1:6443":      "https://192.0.2.1:6443",
		"https://u:z?q@192.0.2.1?token=zqx": "https://192.0.2.1",
		"u:zq@192.0.2.1:6443":               "192.0.2.1:6443",
	} {
		if got := withoutCredentials(server); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestCompletionLeavesOutWhatATerminalWouldObey(t *testing.T) {
	kubeconfig := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(kubeconfig, []byte(`contexts: [{name: "kube:admin@prod"}, {name: "a\e[2J"}, {name: "b\u202e"}]`), 0o600); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	root := newRootCommand()
	root.SetArgs([]string{"__complete", "nodes", "--kubeconfig", kubeconfig, "--context", ""})
	root.SetOut(&out)
	root.SetErr(&strings.Builder{})
	if err := root.ExecuteContext(t.Context()); err != nil || out.String() != "kube:admin@prod\n:4\n" {
		t.Errorf("got %q, %v", &out, err)
	}
}
