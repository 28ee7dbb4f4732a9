package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/spf13/cobra"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/render"
)

// The server refuses each request with its path, which shows what the words were taken for.
func TestWhatTheWordsAskFor(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, r.URL.Path+";", http.StatusInternalServerError)
	}))
	defer server.Close()
	t.Setenv("KUBECONFIG", os.DevNull)
	const apps, core = "/apis/apps/v1/namespaces/shop/", "/api/v1/namespaces/shop/"
	for line, want := range map[string]string{
		"pods": core + "pods;", "po": core + "pods;", "pods -A": "/api/v1/pods;", "-A PODS": "/api/v1/pods;", "-o wide -w pods": core + "pods;",
		"pods db": core + "pods/db;", "pod/db": core + "pods/db;", "pod pod/db": core + "pods/db;", "pod web/db": "/api/v1/namespaces/web/pods/db;",
		"deploy/db": apps + "deployments/db;", "Deployment.v1.apps db": apps + "deployments/db;", "deploy deployment.apps/db": apps + "deployments/db;",
		"sts db": apps + "statefulsets/db;", "daemonsets/db": apps + "daemonsets/db;", "rs/db": apps + "replicasets/db;", "jobs.batch/db": "/apis/batch/v1/namespaces/shop/jobs/db;",
		"pvc/db": core + "persistentvolumeclaims/db;", "persistentvolume db": "/api/v1/persistentvolumes/db;", "no/a": "/api/v1/nodes/a;", "nodes": "/api/v1/nodes;",

		"svc/db": "The types are pod, node,", "nodse": "Did you mean pods or nodes?", "jobs.apps/db": "unknown command or type", "/db": "unknown command or type",
		"reasons MountHung": "run nodesleuth reasons", "analyze a.log b.log": "run nodesleuth analyze", "db-0": "put its type before it",
		"deploy": "takes one name", "deploy/": "is not the name of a deployment", "pod/": "is not the name", "node a/b": "is not the name of a node",
		"deploy/a deploy/b": "give one object", "pods a b": "takes one name", "pods db -A": "go with no name", "deploy/db -l a=b": "go with no name",
		"pods -l a=b=c": "--selector: ", "deploy/db --node a": "--node needs the name of a volume", "pods -o xml": "use text, wide, json or yaml",
	} {
		root := newRootCommand()
		root.SetArgs(append(strings.Fields(line), "--server", server.URL, "--namespace", "shop"))
		var stderr strings.Builder
		if status := render.ExitStatus(root.ExecuteContext(t.Context()), "", &stderr); status != 2 || !strings.Contains(stderr.String(), want) {
			t.Errorf("%s: got %d, %s", line, status, &stderr)
		}
	}
}

// fixedView has a finding of that reason, or none if it is empty.
type fixedView diagnose.Reason

func (v fixedView) Report() (report api.Report) {
	if v != "" {
		report.Findings = []api.Finding{{Reason: diagnose.Reason(v)}}
	}
	return report
}

func TestAWatchPrintsChangesAndOutlastsErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var out strings.Builder
		cmd := &cobra.Command{Use: "sleuth"}
		cmd.SetContext(ctx)
		cmd.SetOut(&out)
		cmd.SetErr(&out)
		script := []fixedView{"", "", "A", "A", "gone", "gone", "A", "B", "stop"}
		read := func(context.Context) (view fixedView, err error) {
			switch view, script = script[0], script[1:]; view {
			case "stop":
				cancel()
				return view, ctx.Err()
			case "gone":
				return view, errors.New("gone")
			}
			return view, nil
		}
		err := answer(cmd, &question{watch: true, format: render.YAML}, read, func(w io.Writer, _ render.Format, report api.Report) error {
			_, _ = fmt.Fprintln(w, len(report.Findings))
			return render.Outcome(len(report.Findings))
		})
		if want := "---\n0\n---\n1\nsleuth: gone\n---\n1\n---\n1\n"; out.String() != want || !errors.Is(err, render.ErrFindings) {
			t.Errorf("got %q, %v", &out, err)
		}
	})
}
