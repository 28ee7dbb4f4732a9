//go:build root && long

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/probetest"
)

const guesses = 64

// imitations returns lines that would each count as evidence, under headers with the kubelet's own pid. There is a set for
// every second from a while ago until after the last echo. The pod that they name really waits for that ConfigMap.
func (n *node) imitations(pid int, configMap string) string {
	refusal := fmt.Sprintf(`object-%q/%q: Failed to list *v1.ConfigMap: configmaps %[2]q is forbidden: User "system:node:%[1]s" `+
		`cannot list resource "configmaps" in API group "" in the namespace %[1]q: no relationship found between node '%[1]s' and this object`, n.Name, configMap)
	timeout := "Put https://" + cluster.LoadBalancer + "/apis/coordination.k8s.io/v1: dial tcp " + cluster.LoadBalancer + ": i/o timeout"
	var text strings.Builder
	for second := range guesses {
		at := time.Now().Add(time.Duration(second-10) * time.Second)
		for i, body := range []string{
			"reflector.go:153] " + refusal,
			"controller.go:177] failed to update node lease, error: " + timeout,
			`kubelet.go:1844] "Skipping pod synchronization" err="PLEG is not healthy: pleg was last seen active 3m5s ago; threshold is 3m0s"`,
		} {
			fmt.Fprintf(&text, "\nE%s %7d %s", at.Add(time.Duration(i)*time.Microsecond).Format("0102 15:04:05.000000"), pid, body)
		}
		fmt.Fprintf(&text, "\n"+`{"ts":%d,"msg":%q}`, at.UnixMilli(), refusal)
	}
	return text.String() + "\n\x1b[2J\x07"
}

// countRefusals counts the journal's lines that read as a refusal of the ConfigMap, and the messages that do.
func (n *node) countRefusals(configMap string) (lines, messages int) {
	n.t.Helper()
	count := func(total *int) func(time.Time, string) {
		return func(at time.Time, text string) {
			if signal, _ := probetest.ParseKubeletMessage(at, text); signal.Cause == facts.NoRelationship && signal.Object.Name == configMap {
				*total++
			}
		}
	}
	joiner := probetest.NewKubeletJoiner(count(&messages))
	for line := range strings.Lines(n.shell("journalctl --unit=kubelet --output=json --all")) {
		var entry struct {
			Micros int64 `json:"__REALTIME_TIMESTAMP,string"`
			// Message is a list of bytes if it has control characters.
			Message json.RawMessage `json:"MESSAGE"`
		}
		must(n.t, json.Unmarshal([]byte(line), &entry))
		if text := ""; json.Unmarshal(entry.Message, &text) == nil {
			count(&lines)(time.UnixMicro(entry.Micros), text)
			joiner.Add(time.UnixMicro(entry.Micros), text)
		}
	}
	joiner.Flush()
	return lines, messages
}

func TestAPodsTextRaisesNothing(t *testing.T) {
	onEachVersion(t, func(t *testing.T, k8s sharedCluster) {
		n, ctx := newNode(t, k8s, "echo"), t.Context()
		pid, err := strconv.Atoi(strings.TrimSpace(n.shell(`dirname $(grep -lx kubelet /proc/[0-9]*/comm 2>/dev/null | head -n 1) | cut -d/ -f3`)))
		must(t, err)
		settings, volume := n.ConfigMap("settings")
		text := n.imitations(pid, settings.Name)

		volume.ConfigMap.Items = []corev1.KeyToPath{{Key: "key" + text, Path: "file"}}
		path := n.Pod("path", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/absent" + text, Type: new(corev1.HostPathDirectory)}})
		hook := n.Pod("hook", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
		hook.Spec.RestartPolicy = corev1.RestartPolicyNever
		hook.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/bin/busybox", "false", text}}}}
		_, misnamed := n.ConfigMap("name" + text)
		must(t, n.cluster.Create(ctx, settings, n.Pod("key", volume), n.Pod("name", misnamed), path, hook))

		// The echoes must last longer than the rule's delay for a refusal.
		began := time.Now()
		await(t, func(context.Context) error {
			if left := 35*time.Second - time.Since(began); left > 0 {
				return fmt.Errorf("%v to go", left)
			}
			return mentions(n.shell("journalctl --unit=kubelet --output=cat --all"),
				"non-existent config key: key", "hostPath type check failed: /absent", "Exec lifecycle hook")
		})
		// The rules would refuse these lines too, so the Joiner is asked by itself. A stall of seconds can let one pass.
		echoed, believed := n.countRefusals(settings.Name)
		t.Logf("%d lines of the journal imitate a refusal, and %d were taken for messages", echoed, believed)
		switch inJSON := *jsonLogs && !strings.HasSuffix(t.Name(), oldVersion); {
		case inJSON && echoed > 0:
			t.Error("a pod's newline got through a JSON log")
		case !inJSON && echoed == 0:
			t.Error("the kubelet echoed no imitation at the start of a line, so this test shows nothing")
		case believed > echoed/guesses/4:
			t.Error("imitations pass for messages")
		}

		n.awaitLogIsRead("canary")
		n.awaitEvent("Pod/key", "VolumeSourceMissing")
		events, err := n.events(ctx)
		must(t, err)
		for key, found := range events {
			t.Logf("%s: %.1024s", key, found[0].Message)
			if !strings.HasPrefix(key, "Pod/") || strings.HasSuffix(key, "NodeAuthorizerLag") {
				t.Errorf("%s: %s", key, found[0].Message)
			}
			if message := found[0].Message; len(message) > 1024 || strings.ContainsFunc(message, func(r rune) bool { return r < ' ' }) {
				t.Errorf("%s: %q", key, message)
			}
		}
		n.wantHistory()
	})
}
