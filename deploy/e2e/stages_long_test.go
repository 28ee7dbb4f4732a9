//go:build root && long

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// While a call hangs, the kubelet logs nothing and does not update the pod's status. In the API, the pod that waits
// for its network looks the same as the one that waits for its image, and the deleted pod is still Ready.
func TestAPodThatHangsSilentlyIsReportedAtItsStage(t *testing.T) {
	n, ctx := newNode(t, current, "hangs"), t.Context()
	n.startOnDisk("db")

	undoAdd, err := fault.HangCNI(ctx, n.Worker, fault.CNIAdd, "no-network")
	must(t, err)
	undoDel, err := fault.HangCNI(ctx, n.Worker, fault.CNIDel, "db")
	must(t, err)
	image, _, err := fault.HangingImage(ctx, n.Worker)
	must(t, err)
	initializing := n.Pod("initializing", corev1.VolumeSource{})
	endless := initializing.Spec.Containers[0]
	endless.Name = "migrate"
	initializing.Spec.InitContainers = []corev1.Container{endless}
	must(t, n.cluster.Create(ctx, n.Pod("no-network", corev1.VolumeSource{}), n.podPulling("pulling", image), initializing))
	n.deletePods("db")

	// A kubelet before 1.22 removes this pod when DEL times out, so it is checked first.
	n.awaitStage("db", "networkTeardown")
	n.awaitStage("no-network", "network")
	n.awaitStage("pulling", "image")
	n.awaitStage("initializing", "init")

	must(t, undoAdd(ctx))
	must(t, undoDel(ctx))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "no-network"))
	must(t, n.cluster.AwaitGone(ctx, n.Name, "db"))
	n.sleuth(0, "pod", n.Name+"/no-network")

	events, err := n.events(ctx)
	must(t, err)
	for key := range events {
		if !strings.HasPrefix(key, "Pod/") || !strings.HasSuffix(key, " PodStuck") && !strings.HasSuffix(key, " Resolved") {
			t.Errorf("there is an Event %s", key)
		}
	}
	n.wantHistory()
}
