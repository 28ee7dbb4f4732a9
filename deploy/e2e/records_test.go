//go:build root

package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const historyFile = "/var/lib/nodesleuth/history.jsonl"

// awaitPast waits until the history has exactly one finding of the reason on this node, and it is or is not over.
func (n *node) awaitPast(reason diagnose.Reason, over bool, args ...string) (found api.PastFinding, report api.HistoryReport) {
	n.t.Helper()
	await(n.t, func(context.Context) (err error) {
		if report, err = sleuthJSON[api.HistoryReport](n, append([]string{"history"}, args...)...); err != nil {
			return err
		}
		same := slices.DeleteFunc(slices.Clone(report.Findings), func(f api.PastFinding) bool { return f.Reason != reason || f.Node != n.Name })
		if len(same) != 1 || same[0].IsOver() != over {
			return fmt.Errorf("want one %s that is over: %t, and got %+v", reason, over, report)
		}
		found = same[0]
		return nil
	})
	return found, report
}

// awaitOwnHistory is awaitPast for an answer of the node's agent, with the Events gone that could stand in for it.
func (n *node) awaitOwnHistory(reason diagnose.Reason, over bool, args ...string) (found api.PastFinding, report api.HistoryReport) {
	n.t.Helper()
	await(n.t, func(context.Context) error {
		if found, report = n.awaitPast(reason, over, args...); !slices.ContainsFunc(report.Histories, func(h api.HistorySpan) bool { return h.Node == n.Name }) {
			return fmt.Errorf("the agent has not answered: %+v", report.Unasked)
		}
		return nil
	})
	return found, report
}

// expireEvents deletes the Events on the worker and in its namespace, as the apiserver does after an hour.
func (n *node) expireEvents() {
	n.t.Helper()
	n.kubectl("delete", "events", "--all", "--namespace="+n.Name)
	n.kubectl("delete", "events", "--namespace=default", "--field-selector=involvedObject.name="+n.Name)
}

func (n *node) bundleByPlugin() (path string) {
	n.t.Helper()
	path = filepath.Join(n.t.TempDir(), "bundle.tar.gz")
	n.sleuth(0, "bundle", "--node", n.Name, "--output-file", path)
	return path
}

func (n *node) bundleOnHost(flags ...string) (path string) {
	n.t.Helper()
	path = filepath.Join(n.t.TempDir(), "bundle.tar.gz")
	_, err := n.Run(n.t.Context(), append([]string{agentBinary, "bundle", "--output-file", path}, flags...)...)
	must(n.t, err)
	return path
}

// membersOf reads a bundle with none of the product's code.
func membersOf(t *testing.T, path string) map[string]string {
	t.Helper()
	archive, err := os.ReadFile(path)
	must(t, err)
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	must(t, err)
	members := map[string]string{}
	for files := tar.NewReader(unzipped); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			t.Logf("the bundle has %d bytes, and %d unpacked", len(archive), len(fmt.Sprint(members)))
			return members
		}
		must(t, err)
		if len(members) == 0 && header.Name != "nodesleuth-bundle.json" {
			t.Fatalf("the first member is %s", header.Name)
		}
		content, err := io.ReadAll(files)
		must(t, err)
		members[header.Name] = string(content)
	}
}

// replay analyzes a bundle away from its node, on standard input, and requires the very findings that it records. Any reasons must be all of those.
func (n *node) replay(path string, source api.BundleSource, status int, reasons ...diagnose.Reason) (replay api.Replay) {
	n.t.Helper()
	var recorded api.Check
	must(n.t, json.Unmarshal([]byte(membersOf(n.t, path)["findings.json"]), &recorded))
	out, err := n.cluster.Control.Run(n.t.Context(), "sh", "-c", `cat "$1" | "$0" analyze --output=json`, agentBinary, path)
	must(n.t, json.Unmarshal([]byte(out), &replay))
	var got []diagnose.Reason
	for _, f := range replay.Findings {
		got = append(got, f.Reason)
	}
	if statusOf(err) != status || replay.Bundle.Source != source || (len(reasons) > 0 && !slices.Equal(slices.Compact(got), reasons)) {
		n.t.Fatalf("want the status %d, the source %s and %v; got %v: %s", status, source, reasons, err, out)
	}
	if diff := cmp.Diff(recorded, replay.Check); diff != "" {
		n.t.Errorf("the answer (-recorded +replayed):\n%s", diff)
	}
	text, _ := n.cluster.Control.Run(n.t.Context(), agentBinary, "analyze", path)
	n.t.Logf("$ nodesleuth analyze\n%s", text)
	return replay
}

func (n *node) wantCompletion(want string, words ...string) {
	n.t.Helper()
	out, err := n.cluster.Control.Run(n.t.Context(), append([]string{pluginBinary(), "__complete"}, words...)...)
	if !slices.Contains(strings.Split(out, "\n"), want) {
		n.t.Errorf("%q does not complete to %s: %v: %s", words, want, err, out)
	}
}

func TestTheMorningAfter(t *testing.T) {
	const reason = "VolumeSourceMissing"
	n := newNode(t, current, "morning")
	_, volume := n.ConfigMap("absent")
	must(t, n.cluster.Create(t.Context(), n.Pod("web", volume)))
	n.awaitEvent("Pod/web", reason)
	n.awaitOwnHistory(reason, false, "--node", n.Name)
	n.wantCompletion("pod/web", "history", "--namespace", n.Name, "pod/w")
	n.wantCompletion("node/morning", "history", "node/mor")
	n.wantCompletion("morning", "bundle", "--node", "mor")

	path := n.bundleByPlugin()
	replay := n.replay(path, api.FromAgent, 1, reason)
	must(t, mentions(membersOf(t, path)["log.txt"], "pod morning/web", `configmap "absent" not found`))
	if len(replay.History.Findings) != 1 || len(replay.Bundle.LeftOut) > 0 {
		t.Errorf("got %+v and %+v", replay.History, replay.Bundle)
	}
	must(t, mentions(n.sleuth(2, "bundle", "--node", n.Name, "--output-file", path), "exists", "--force"))

	n.deletePods("web")
	n.awaitEvent("Pod/web", "Resolved")
	n.expireEvents()
	n.deleteAgent()
	n.awaitNextAgent()
	past, _ := n.awaitOwnHistory(reason, true, "node/"+n.Name, "--since=1h")
	if past.EndUnseen || !past.Ended.After(past.Since) || !slices.Equal(past.Pods, []string{"morning/web"}) {
		t.Errorf("got %+v", past)
	}
	// The other tests' agents may be down, so this asks only one.
	must(t, mentions(n.sleuth(1, "history", "pod/web", "--namespace", n.Name, "--node", n.Name), reason, `configmap "absent" not found`, "It ended at"))
	must(t, mentions(n.sleuth(0, "history", "pod/other", "--namespace", n.Name, "--node", n.Name), "No finding", "There is no pod morning/other"))
	n.wantEvents("Pod/web "+reason, "Pod/web Resolved")
}
