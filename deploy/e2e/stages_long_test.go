//go:build root && long

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// While a call hangs, the kubelet logs nothing and does not update the pod's status. In the API, the pod that waits
// for its image looks the same as one that waits for its volumes.
func TestAPodThatHangsSilentlyIsReportedAtItsStage(t *testing.T) {
	n, ctx := newNode(t, current, "hangs"), t.Context()

	image, _, err := fault.HangingImage(ctx, n.Worker)
	must(t, err)
	initializing := n.Pod("initializing", corev1.VolumeSource{})
	endless := initializing.Spec.Containers[0]
	endless.Name = "migrate"
	initializing.Spec.InitContainers = []corev1.Container{endless}
	must(t, n.cluster.Create(ctx, n.podPulling("pulling", image), initializing))

	n.awaitStage("pulling", "image")
	n.awaitStage("initializing", "init")

	events, err := n.events(ctx)
	must(t, err)
	for key := range events {
		if !strings.HasPrefix(key, "Pod/") || !strings.HasSuffix(key, " PodStuck") && !strings.HasSuffix(key, " Resolved") {
			t.Errorf("there is an Event %s", key)
		}
	}
	n.wantHistory()
}
