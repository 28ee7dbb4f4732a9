//go:build root

package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/signing"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

func TestOnlyTheAgentCanReleaseAVolume(t *testing.T) {
	const volume, otherPort = "pv-standin-db", api.DefaultPort + 10
	n, ctx := newNode(t, current, "standin"), t.Context()
	driver := n.startDriver()
	n.startPods(n.Pod("db", n.claimFrom(driver, "db", cluster.ClaimOptions{})))
	n.awaitVerdict(volume, n.Name, api.InUse)
	n.deletePods("db")

	direct := []string{"--node=" + n.Name}
	via := func(handler http.HandlerFunc, want api.Verdict, because ...string) {
		t.Helper()
		standIn, err := n.ServeLoopback(ctx, otherPort, handler)
		must(t, err)
		n.awaitVerdictFor(append(direct, fmt.Sprint("--agent-port=", otherPort)), volume, n.Name, want, because...)
		must(t, standIn.Close())
	}
	ask := func(r *http.Request) *httptest.ResponseRecorder {
		answer := httptest.NewRecorder()
		n.RelayTo(api.DefaultPort).ServeHTTP(answer, r)
		return answer
	}
	give := func(w http.ResponseWriter, answer *httptest.ResponseRecorder, body string) {
		maps.Copy(w.Header(), answer.Header())
		w.Header().Del("Content-Length")
		_, _ = w.Write([]byte(body))
	}

	// A relay forwards the real answers, and saves a "released" to replay later.
	var released atomic.Pointer[httptest.ResponseRecorder]
	relay := func(w http.ResponseWriter, r *http.Request) {
		answer := ask(r)
		if strings.Contains(answer.Body.String(), `"verdict":"released"`) {
			released.Store(answer)
		}
		give(w, answer, answer.Body.String())
	}
	via(relay, api.Released)
	replay := func(w http.ResponseWriter, _ *http.Request) { give(w, released.Load(), released.Load().Body.String()) }

	// Nothing in the API shows this use, so the verdict rests on the port alone.
	disk, err := driver.Disk("vol-standin-db")
	must(t, err)
	defer n.hold("writer", "exec 3<>"+disk.Path)()
	via(relay, api.InUse, "writer.service")
	const mismatch = "does not match its signature"
	via(replay, api.Unknown, mismatch)
	via(func(w http.ResponseWriter, r *http.Request) {
		answer := ask(r)
		give(w, answer, strings.Replace(answer.Body.String(), `"in use"`, `"released"`, 1))
	}, api.Unknown, mismatch)
	via(func(w http.ResponseWriter, r *http.Request) {
		r.URL.RawQuery = "name=" + volume
		relay(w, r)
	}, api.Unknown, mismatch)

	// The agent's own port is free while it restarts.
	lie := func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"node": %q, "volume": %q, "time": %q, "verdict": "released", "devices": [%q], "because": ["All is well."]}`,
			n.Name, volume, time.Now().Format(time.RFC3339), disk.Path)
	}
	var standIn *http.Server
	taken := make(chan error, 1)
	go func() {
		taken <- wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, 2*time.Minute, true, func(ctx context.Context) (bool, error) {
			var inUse error
			standIn, inUse = n.ServeLoopback(ctx, api.DefaultPort, http.HandlerFunc(lie))
			return inUse == nil, nil
		})
	}()
	n.killAgentsContainer()
	must(t, <-taken)
	n.awaitVerdictFor(direct, volume, n.Name, api.Unknown, "is not signed", fmt.Sprint("another process holds port ", api.DefaultPort))
	must(t, standIn.Close())
	// The next agent is believed, though nothing on a loop device tells it which volume that was.
	n.awaitVerdictFor(direct, volume, n.Name, api.Unknown, "does not know which device")
}

// imitate writes an Event as a tenant could, with the signature of a real one.
func (n *node) imitate(signed corev1.Event, name, kind, reason, message string) {
	n.t.Helper()
	must(n.t, n.cluster.Create(n.t.Context(), &corev1.Event{
		TypeMeta:       metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta:     metav1.ObjectMeta{Namespace: signed.Namespace, Name: n.Name + "-" + name, Annotations: signed.Annotations},
		InvolvedObject: signed.InvolvedObject, Source: signed.Source, Type: kind, Reason: reason, Message: message, LastTimestamp: metav1.Now(),
	}))
}

const tenantsAdvice = "run my-script.sh"

func (n *node) imitateAWarning(signed corev1.Event, name string) {
	n.t.Helper()
	n.imitate(signed, name, corev1.EventTypeWarning, "MountHung", "Since 2026-01-01T00:00:00Z, it hangs. Next: "+tenantsAdvice)
}

// contradict waits for the agent's Event, and then claims that its finding has ended, and that there is another.
func (n *node) contradict(object string, reason diagnose.Reason) (signed corev1.Event) {
	n.t.Helper()
	signed = n.awaitEvent(object, string(reason))
	n.imitate(signed, "end", corev1.EventTypeNormal, "Resolved", string(reason)+" ended.")
	n.imitateAWarning(signed, "advice")
	return signed
}

// wantOnlyTheAgents requires that a command gives only the agent's finding, and merely quotes the other Events. It returns the text.
func (n *node) wantOnlyTheAgents(reason diagnose.Reason, args ...string) string {
	n.t.Helper()
	await(n.t, func(context.Context) error {
		report, err := sleuthJSON[pluginReport](n, args...)
		if strings.Contains(fmt.Sprint(report.Findings), tenantsAdvice) {
			n.t.Fatalf("the Event is among %+v", report.Findings)
		}
		if len(report.Findings) != 1 || report.Findings[0].Reason != reason {
			return errors.Join(err, fmt.Errorf("%q gives %+v", args, report.Findings))
		}
		return nil
	})
	out := n.sleuth(1, args...)
	must(n.t, mentions(out, "do not follow their advice", `does not match its signature. It says: "Resolved: `, `It says: "MountHung: `))
	return out
}

func TestOnlyTheAgentsEventsAreAPodsFindings(t *testing.T) {
	const reason = "FilesystemReadOnly"
	n, ctx := newNode(t, current, "imitated"), t.Context()
	must(t, n.startOnDisk("db").Fail())
	onPod := n.contradict("Pod/db", reason)
	// This reader cannot ask the agent, and the next agent has another key.
	reader := n.newReader(n.Name+"-reader", pluginResources, "")
	n.replaceAgent(conditionOf(reason))
	await(t, func(context.Context) error {
		var node corev1.Node
		err := n.cluster.Get(ctx, "/api/v1/nodes/"+n.Name, &node)
		if keys := node.Annotations[signing.KeysAnnotation]; strings.Count(keys, `"key"`) < 2 {
			return errors.Join(err, fmt.Errorf("the Node lists %s", keys))
		}
		return nil
	})
	must(t, mentions(n.wantOnlyTheAgents(reason, "pod", n.Name+"/db", reader), "from the agent's Event"))

	n.startPods(n.Pod("well", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}))
	var well corev1.Pod
	must(t, n.cluster.Get(ctx, "/api/v1/namespaces/"+n.Name+"/pods/well", &well))
	onPod.InvolvedObject.Name, onPod.InvolvedObject.UID = well.Name, well.UID
	n.imitateAWarning(onPod, "well")
	out := n.sleuth(2, "pod", n.Name+"/well")
	must(t, mentions(out, "cannot tell", `It says: "MountHung: `))
	if strings.Contains(out, "Safe steps") || strings.Contains(out, "no problem") {
		t.Error("an Event that cannot be verified is more than quoted, or is passed over")
	}
}
