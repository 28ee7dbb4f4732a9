package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/nodesleuth/nodesleuth/agent/cluster"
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

func TestAClusterMustBeChosen(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	const proxy = "http://localhost:8080"
	kubeconfigFor := func(server string) string {
		return "clusters: [{name: a, cluster: {server: '" + server + "'}}]\ncontexts: [{name: a, context: {cluster: a}}]\n"
	}
	for _, c := range []struct{ kubeconfig, server, refusal string }{
		{refusal: "give --kubeconfig"},
		{kubeconfig: kubeconfigFor("https://192.0.2.1"), refusal: "give --context"},
		{kubeconfig: kubeconfigFor("https://192.0.2.1") + "current-context: a"},
		{kubeconfig: kubeconfigFor(proxy) + "current-context: a"},
		{server: proxy},
	} {
		path := filepath.Join(t.TempDir(), "config")
		if err := os.WriteFile(path, []byte(c.kubeconfig), 0o600); err != nil {
			t.Fatal(err)
		}
		o := &options{kubectl: genericclioptions.NewConfigFlags(true), agents: cluster.Agents{Namespace: "a", Port: 1, Timeout: 1}}
		o.kubectl.KubeConfig, o.kubectl.APIServer = &path, &c.server
		if _, _, err := o.connect(); (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
