//go:build root

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/signing"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// attempt is a write, and the message that must refuse it. With no message, it must be allowed.
type attempt struct{ method, path, body, refusal string }

// Every other test of this cluster shows that the agent itself works under the policy.
func TestThePolicyConfinesAnAgentsToken(t *testing.T) {
	if minorOf(t, currentVersion()) < 30 {
		t.Skip("Kubernetes has no ValidatingAdmissionPolicy before 1.30")
	}
	n, ctx := newNode(t, current, "confined"), t.Context()
	agent, err := n.AwaitAgent(ctx)
	must(t, err)
	token, err := n.Run(ctx, "sh", "-c", "cat /var/lib/kubelet/pods/$0/volumes/kubernetes.io~projected/*/token", string(agent.UID))
	must(t, err)

	other := &corev1.Node{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}, ObjectMeta: metav1.ObjectMeta{Name: "confined-other"}}
	must(t, n.cluster.Create(ctx, other, &corev1.Event{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Event"}, ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, Name: "kubelets"},
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: n.Name, Name: "db"}, Source: corev1.EventSource{Component: "kubelet", Host: n.Name},
	}))
	defer n.kubectl("delete", "node", other.Name)

	attempts := append(attemptsOnNodes(n.Name, other.Name), attemptsOnEvents(n.Name, other.Name)...)
	for _, a := range attempts {
		err := n.cluster.DryRun(ctx, token, a.method, a.path, a.body)
		if (err == nil) != (a.refusal == "") || (err != nil && mentions(err.Error(), "403 Forbidden", a.refusal) != nil) {
			t.Errorf("%s %s %s: got %v, want the refusal %q", a.method, a.path, a.body, err, a.refusal)
		}
	}

	unbound, err := n.cluster.Kubectl(ctx, "create", "token", "nodesleuth", "--namespace=nodesleuth")
	must(t, err)
	for _, a := range attempts {
		if a.refusal != "" {
			continue
		}
		if err := n.cluster.DryRun(ctx, strings.TrimSpace(unbound), a.method, a.path, a.body); err == nil || !strings.Contains(err.Error(), "name no node") {
			t.Errorf("%s %s with a token of no pod: got %v", a.method, a.path, err)
		}
	}

	for _, name := range []string{"nodesleuth-nodes", "nodesleuth-events"} {
		var policy admissionv1.ValidatingAdmissionPolicy
		await(t, func(ctx context.Context) error {
			err := n.cluster.Get(ctx, "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/"+name, &policy)
			if err == nil && policy.Status.ObservedGeneration == 0 {
				return errors.New("the policy's types have not been checked")
			}
			return err
		})
		if checked := policy.Status.TypeChecking; checked != nil && len(checked.ExpressionWarnings) > 0 {
			t.Errorf("%s: %+v", name, checked.ExpressionWarnings)
		}
	}
	n.wantHistory()
}

// The lab installs the newest manifest that its version allows, and so must the README's script.
func TestTheScriptPicksTheLabsManifest(t *testing.T) {
	onEachVersion(t, func(t *testing.T, in sharedCluster) {
		t.Parallel()
		k8s, err := in()
		must(t, err)
		script, err := filepath.Abs("../manifest.sh")
		must(t, err)
		got, err := k8s.Control.Run(t.Context(), script, "registry.invalid/nodesleuth:dev")
		must(t, err)
		want, err := os.ReadFile(cluster.ManifestFor(manifest, int(minorOf(t, path.Base(t.Name())))))
		must(t, err)
		if diff := cmp.Diff(string(want), got); diff != "" {
			t.Error(diff)
		}
	})
}

func attemptsOnNodes(own, other string) (attempts []attempt) {
	const (
		notOwn      = "only its own conditions"
		notStatus   = "nothing in a Node's status but conditions"
		notMetadata = "may not change a Node's metadata"
	)
	conditions := func(list string) string { return `{"status": {"conditions": [` + list + `]}}` }
	raise := func(name diagnose.Condition) string { return fmt.Sprintf(`{"type": %q, "status": "True"}`, name) }
	ours := raise(diagnose.RBDProblem)
	refusals := map[string]string{
		conditions(`{"type": "Ready", "status": "False"}`):                                                           notOwn,
		conditions(`{"type": "Ready", "message": "all is well"}`):                                                    notOwn,
		conditions(`{"type": "Ready", "$patch": "delete"}`):                                                          notOwn,
		conditions(raise("DiskPressure")):                                                                            notOwn,
		conditions(ours + "," + raise("KernelDeadlock")):                                                             notOwn,
		conditions(ours + `, {"$patch": "replace"}`):                                                                 notOwn,
		`{"status": {"conditions": null}}`:                                                                           notOwn,
		`{"status": {"capacity": {"pods": "1"}}}`:                                                                    notStatus,
		`{"status": {"addresses": null}}`:                                                                            notStatus,
		`{"status": {"volumesInUse": ["kubernetes.io/csi/a^b"]}}`:                                                    notStatus,
		`{"status": {"daemonEndpoints": {"kubeletEndpoint": {"Port": 1}}}}`:                                          notStatus,
		`{"metadata": {"labels": {"tier": "gold"}}}`:                                                                 notMetadata,
		`{"metadata": {"labels": null}}`:                                                                             notMetadata,
		`{"metadata": {"annotations": {"note": "x"}}}`:                                                               notMetadata,
		`{"metadata": {"finalizers": ["example.com/keep"]}}`:                                                         notMetadata,
		`{"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Namespace", "name": "gone", "uid": "1"}]}}`: notMetadata,
	}
	keys := func(value string) string {
		return fmt.Sprintf(`{"metadata": {"annotations": {%q: %s}}}`, signing.KeysAnnotation, value)
	}
	refusals[keys(`"{}"`)], refusals[keys("null")] = "", ""
	refusals[keys(`"`+strings.Repeat("k", 4097)+`"`)] = "no more than 4096"
	refusals[keys(`"{}", "note": "x"`)], refusals[`{"metadata": {"annotations": null}}`] = notMetadata, notMetadata
	for _, condition := range diagnose.Conditions() {
		refusals[conditions(raise(condition))] = ""
		refusals[conditions(fmt.Sprintf(`{"type": %q, "$patch": "delete"}`, condition))] = ""
	}
	for body, refusal := range refusals {
		attempts = append(attempts, attempt{http.MethodPatch, "/api/v1/nodes/" + own + "/status", body, refusal})
	}
	return append(attempts,
		attempt{http.MethodPatch, "/api/v1/nodes/" + other + "/status", conditions(ours), "the agent on " + own + " may change only that Node"},
		attempt{http.MethodPatch, "/api/v1/nodes/" + other + "/status", keys(`"{}"`), "may change only that Node"},
		attempt{http.MethodPatch, "/api/v1/nodes/" + own, `{"spec": {"unschedulable": true}}`, `cannot patch resource "nodes"`})
}

func attemptsOnEvents(own, other string) []attempt {
	const (
		notSource = "only Events whose source is nodesleuth on "
		notObject = "only about pods and its own Node"
	)
	create := func(kind, name, component, host, refusal string) attempt {
		namespace, within := metav1.NamespaceDefault, ""
		if kind != "Node" {
			namespace, within = own, own
		}
		return attempt{http.MethodPost, "/api/v1/namespaces/" + namespace + "/events", fmt.Sprintf(
			`{"metadata": {"name": "tried"}, "involvedObject": {"kind": %q, "namespace": %q, "name": %q}, "source": {"component": %q, "host": %q}}`,
			kind, within, name, component, host), refusal}
	}
	return []attempt{
		create("Node", own, "nodesleuth", own, ""),
		create("Pod", "db", "nodesleuth", own, ""),
		create("Node", other, "nodesleuth", own, notObject),
		create("Deployment", "db", "nodesleuth", own, notObject),
		create("Pod", "db", "kubelet", own, notSource),
		create("Pod", "db", "nodesleuth", other, notSource),
		create("Pod", "db", "", "", notSource),
		{http.MethodPatch, "/api/v1/namespaces/" + own + "/events/kubelets", `{"source": {"component": "nodesleuth"}}`, notSource},
	}
}
