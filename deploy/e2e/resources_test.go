//go:build root

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// fillPodsDir starts a pod while the pods' filesystem is 95 % full. It then fills that, and creates two pods that fail at different stages.
func (n *node) fillPodsDir() (undo lab.Undo, began time.Time) {
	n.t.Helper()
	ctx := n.t.Context()
	must(n.t, fault.ShrinkPodsDir(ctx, n.Worker))
	config, volume := n.ConfigMap("settings")
	config.Data = map[string]string{"a": "b"}
	must(n.t, n.cluster.Create(ctx, config, n.Pod("fits", volume)))
	must(n.t, n.cluster.AwaitRunning(ctx, n.Name, "fits"))

	undo, err := fault.FillPodsDir(ctx, n.Worker)
	must(n.t, err)
	began = time.Now()
	must(n.t, n.cluster.Create(ctx, n.Pod("no-config", volume), n.Pod("no-hosts", corev1.VolumeSource{})))
	return undo, began
}

// wantNoOtherReason fails if the agent has written an Event of another reason. It ignores the Events on the named pods, unless they have this reason.
func (n *node) wantNoOtherReason(reason string, innocent ...string) {
	n.t.Helper()
	events, err := n.events(n.t.Context())
	must(n.t, err)
	for key, found := range events {
		object, got, _ := strings.Cut(key, " ")
		if isInnocent := slices.Contains(innocent, strings.TrimPrefix(object, "Pod/")); got != "Resolved" && isInnocent == (got == reason) {
			n.t.Errorf("there is an Event %s: %s", key, found[0].Message)
		}
	}
}

func TestAFullKubeletDiskIsOneFinding(t *testing.T) {
	n := newNode(t, current, "packed")
	_, began := n.fillPodsDir()
	for _, pod := range []string{"no-config", "no-hosts"} {
		n.awaitPodTold(pod, "NodeDiskFull", began, fault.PodsDir, "out of bytes")
	}
	n.awaitEvent("Node/"+n.Name, "NodeDiskFull")
	n.wantEvents("Node/"+n.Name+" NodeDiskFull", "Pod/no-config NodeDiskFull", "Pod/no-hosts NodeDiskFull")
}
