package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/agent"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/render"
)

func execute(t *testing.T, args string) (string, error) {
	t.Helper()
	var out strings.Builder
	root := newRootCommand()
	root.SetArgs(strings.Fields(args))
	root.SetOut(&out)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestBadInputNamesTheCauseAndTheFix(t *testing.T) {
	t.Setenv("NODE_NAME", "")
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{
		"empty":  "",
		"broken": "clusters: [",
		"valid":  `{current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: "https://127.0.0.1:1"}}]}`,
	} {
		if err := os.WriteFile(name, []byte("# "+name+"\n"+content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	const run = "run --node-name=n1 "
	for args, want := range map[string]string{
		"run":                       "give --node-name or set NODE_NAME",
		"run --nodename=n1":         "unknown flag: --nodename; see nodesleuth run --help",
		"run --node-name=Worker_1":  `"Worker_1" cannot be a node's name`,
		run:                         "not running in a pod: give --kubeconfig",
		run + "--kubeconfig=absent": "--kubeconfig: stat absent: no such file",
		run + "--kubeconfig=empty":  "empty has no current context",
		run + "--kubeconfig=broken": `--kubeconfig: error loading config file "broken"`,
		run + "--kubeconfig=valid --host-root=nope":        "check --host-root",
		run + "--state-port=70000":                         "or 0 for none",
		run + "--log-level=loud":                           "use debug, info, warn or error",
		run + "--kubelet-root=kubelet":                     "give an absolute path",
		run + "--kubelet-apiserver=host:99999":             "neither a URL nor HOST:PORT",
		run + "--kubelet-log-file=kubelet.log":             "give an absolute path",
		run + "--kubelet-log-file=/a --kubelet-unit=b":     "takes the journal's place",
		run + "--kubelet-apiserver=https://u:zq@h:99999":   "https://u:REDACTED@h:99999",
		"analyze \x1b[2J\u202e.log":                        "nodesleuth:  [2J .log",
		"check --watch":                                    "needs --apiserver",
		"check --apiserver=127.0.0.1:1":                    "goes with --watch",
		"check --watch --apiserver=127.0.0.1:99999":        "neither a URL nor HOST:PORT",
		"check --kubeconfig=absent --node-name=n1":         "--kubeconfig: stat absent: no such file",
		"check --host-root=nope":                           "check --host-root",
		"check -o xml":                                     "use text, wide, json or yaml",
		"remove-conditions --kubeconfig=absent":            "stat absent: no such file",
		"remove-conditions --kubeconfig=empty":             "give --kubeconfig or set KUBECONFIG",
		"remove-conditions --kubeconfig=valid --context=b": `context "b" does not exist`,
		"remove-conditions --agent-namespace=":             "cannot be a namespace's name",
		"remove-conditions --wait=1h":                      "less than --timeout 10m0s",
		"reasons Gremlins":                                 "nodesleuth reasons lists them",
		"reasons -o xml":                                   "use table, text, markdown, json or yaml",
	} {
		var stderr strings.Builder
		_, err := execute(t, args)
		if render.ExitStatus(err, "nodesleuth", &stderr) != 2 || !strings.Contains(stderr.String(), want) || strings.Count(stderr.String(), "REDACTED") != strings.Count(want, "REDACTED") {
			t.Errorf("%s: got %q, want %q", args, &stderr, want)
		}
	}
}

func TestTheLogIsRedactedAndEscaped(t *testing.T) {
	var out strings.Builder
	log, err := newLogger(&out, "info")
	if err != nil {
		t.Fatal(err)
	}
	log.Debug("unwanted")
	log.With(zap.String("apiserver", "https://u:zq@192.0.2.1")).Error("a\u202eb", zap.Error(errors.New("mount -o sesame=zq,rw failed")))
	const want = `"msg":"a b","apiserver":"https://u:REDACTED@192.0.2.1","error":"mount -o sesame=REDACTED,rw failed"}` + "\n"
	if got := out.String(); !strings.HasPrefix(got, `{"level":"error","ts":"2`) || !strings.HasSuffix(got, want) {
		t.Errorf("got %s", got)
	}
}

func TestAHostsNameIsTakenAsTheKubeletTakesIt(t *testing.T) {
	options := agent.Options{NodeName: "Worker-1"}
	if err := complete(&options); err != nil || options.NodeName != "worker-1" {
		t.Errorf("got %q, %v", options.NodeName, err)
	}
}

func TestReasons(t *testing.T) {
	lateEvent := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(lateEvent, []byte("reasons: {MountHung: {eventAfter: 20m}}"), 0o600); err != nil {
		t.Fatal(err)
	}
	for args, want := range map[string]string{
		"reasons MountHung --config=" + lateEvent: "VolumeHealthProblem, after 20 min",
		"reasons":                   "RBDIOStalled ",
		"reasons nodeauthorizerlag": "KubeletAuthProblem, after 1 min",
	} {
		if out, err := execute(t, args); err != nil || !strings.Contains(out, want) {
			t.Errorf("%s: got %v: %s", args, err, out)
		}
	}
	out, err := execute(t, "reasons -o json")
	var page struct{ Reasons []struct{ Reason string } }
	if err != nil || json.Unmarshal([]byte(out), &page) != nil || len(page.Reasons) != len(diagnose.Catalogue()) {
		t.Errorf("got %v: %s", err, out)
	}
}
