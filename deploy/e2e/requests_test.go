//go:build root

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

type auditEntry struct {
	Stage, Verb, RequestURI, UserAgent string
	RequestObject                      json.RawMessage
}

// watchedByName holds the addresses of the apiservers, and the node's own Lease.
var watchedByName = []string{"/api/v1/namespaces/default/endpoints", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"}

var namespacePods = regexp.MustCompile(`^/api/v1/namespaces/[^/]+/pods$`)

// findsAHolder is true of the lists by which an agent finds who has its pod's volume: the attachments, and one namespace's pods by node or by name.
func findsAHolder(request *url.URL) bool {
	field, _, _ := strings.Cut(request.Query().Get("fieldSelector"), "=")
	return request.Path == "/apis/storage.k8s.io/v1/volumeattachments" || (namespacePods.MatchString(request.Path) && (field == "spec.nodeName" || field == "metadata.name"))
}

// The requests that the other tests have caused by now must follow the same rules.
func TestTheAgentAsksForLittle(t *testing.T) {
	n := newNode(t, current, "audited")
	var entries []auditEntry
	await(t, func(context.Context) error {
		log, err := os.ReadFile(n.cluster.AuditLog())
		entries = nil
		for line := range bytes.Lines(log) {
			if entry := (auditEntry{}); json.Unmarshal(line, &entry) == nil && entry.UserAgent != "nodesleuth-lab" {
				entries = append(entries, entry)
			}
		}
		if !slices.ContainsFunc(entries, func(e auditEntry) bool { return strings.Contains(e.RequestURI, "/nodes/audited/status") }) {
			return errors.Join(err, errors.New("the patch is not in the audit log"))
		}
		if !slices.ContainsFunc(entries, func(e auditEntry) bool {
			return e.Verb == "watch" && strings.Contains(e.RequestURI, "nodeName%3Daudited")
		}) {
			return errors.New("the watch is not in the audit log")
		}
		return nil
	})

	var own []string
	for _, entry := range entries {
		request, err := url.Parse(entry.RequestURI)
		must(t, err)
		query := request.Query()
		node, isSelected := strings.CutPrefix(query.Get("fieldSelector"), "spec.nodeName=")
		switch entry.Verb {
		case "list", "watch":
			if strings.HasPrefix(request.Path, "/api/v1/namespaces/") && strings.HasSuffix(request.Path, "/events") &&
				strings.Contains(query.Get("fieldSelector"), "involvedObject.uid=") {
				continue // One pod's Multi-Attach Event.
			}
			if entry.Verb == "list" && query.Get("resourceVersion") == "0" && findsAHolder(request) {
				continue
			}
			if entry.Verb == "watch" && query.Get("resourceVersion") == "0" && strings.HasPrefix(query.Get("fieldSelector"), "metadata.name=") &&
				slices.Contains(watchedByName, request.Path) {
				continue
			}
			if request.Path != "/api/v1/pods" || !isSelected || query.Get("resourceVersion") == "" || (entry.Verb == "list" && (query.Get("resourceVersion") != "0" || query.Has("limit"))) {
				t.Errorf("not for one node's pods, from the cache: %s %s", entry.Verb, entry.RequestURI)
			}
			if node == n.Name && (entry.Verb == "list" || entry.Stage == "RequestReceived") {
				own = append(own, entry.Verb)
			}
		case "patch":
			if strings.HasSuffix(request.Path, "/status") {
				wantOnlyOurConditionsAndKeys(t, entry.RequestObject)
			}
		}
	}
	if !slices.Equal(own, []string{"list", "watch"}) {
		t.Errorf("got %v for its own pods, want one list and one watch", own)
	}
	must(t, n.Expect(t.Context(), corev1.NodeReady, corev1.ConditionTrue))

	for _, forbidden := range []string{"get secrets", "list secrets", "patch nodes", "list nodes", "delete pods", "create pods"} {
		answer, _ := n.cluster.Kubectl(t.Context(), append(append([]string{"auth", "can-i"}, strings.Fields(forbidden)...),
			"--all-namespaces", "--as=system:serviceaccount:nodesleuth:nodesleuth")...)
		if answer != "no\n" {
			t.Errorf("can the agent %s? %q", forbidden, answer)
		}
	}
}

func wantOnlyOurConditionsAndKeys(t *testing.T, body []byte) {
	t.Helper()
	var patch struct {
		Metadata struct {
			Annotations struct {
				Keys string `json:"nodesleuth.io/keys"`
			}
		}
		Status struct{ Conditions []corev1.NodeCondition }
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	must(t, decoder.Decode(&patch))
	for _, condition := range patch.Status.Conditions {
		if !slices.Contains(diagnose.Conditions(), diagnose.Condition(condition.Type)) {
			t.Errorf("patched %s", condition.Type)
		}
	}
}
