//go:build root

package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

func TestAShimThatHangsIsNamed(t *testing.T) {
	const reason = "RuntimeCallStuck"
	n, ctx := newNode(t, current, "shim"), t.Context()
	// The near miss: a process that ignores SIGTERM, and that SIGKILL ends.
	stubborn := n.Pod("stubborn", corev1.VolumeSource{})
	stubborn.Spec.TerminationGracePeriodSeconds = new(int64(10))
	n.startPods(n.Pod("web", corev1.VolumeSource{}), stubborn)

	pid, undo, err := fault.FreezeShim(ctx, n.Worker, "web")
	must(t, err)
	began := time.Now()
	n.deletePods("web", "stubborn")
	n.awaitPodTold("web", reason, began, "StopContainer", "(pid "+pid+")", "state T")
	must(t, mentions(n.sleuth(1, "pod", n.Name+"/web"), "kill -CONT "+pid))

	must(t, undo(ctx))
	must(t, n.cluster.AwaitGone(ctx, n.Name, "web"))
	n.wantNoEventsOn("stubborn")
	n.wantHistory()
}
