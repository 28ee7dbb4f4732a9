//go:build root && long

package e2e

import (
	"context"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// containerd says within seconds that a shim does not answer. The kubelet says nothing until its call times out.
func TestTheRuntimesErrorIsEvidence(t *testing.T) {
	const stateError = "get state for: context deadline exceeded"
	n, ctx := newNode(t, current, "runtime-log"), t.Context()
	n.startPods(n.Pod("brief", corev1.VolumeSource{}), n.Pod("frozen", corev1.VolumeSource{}))
	n.deletePods("brief")
	await(t, func(context.Context) error {
		return mentions(n.shell("journalctl --unit=containerd --all"), "TearDown network")
	})
	healthy := exec.CommandContext(ctx, agentBinary, "analyze")
	healthy.Stdin = strings.NewReader(n.shell("journalctl --unit=containerd --all"))
	output, err := healthy.CombinedOutput()
	if err != nil || !strings.Contains(string(output), "were not checked") {
		t.Errorf("analyze of a healthy containerd's log: %v: %s", err, output)
	}

	_, thaw, err := fault.FreezeShim(ctx, n.Worker, "frozen")
	must(t, err)
	n.deletePods("frozen")
	await(t, func(context.Context) error {
		answer, _ := n.trySleuth("pod", n.Name+"/frozen")
		return mentions(answer, "containerd: "+stateError)
	})
	answer, _ := n.trySleuth("pod", n.Name+"/frozen")
	t.Logf("kubectl sleuth pod:\n%s", answer)
	must(t, thaw(ctx))
}
