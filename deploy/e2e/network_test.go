//go:build root

package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

const refusedToken = "connection is unauthorized: Unauthorized"

// createPods creates idle pods, and returns when it began.
func (n *node) createPods(names ...string) time.Time {
	n.t.Helper()
	began := time.Now()
	for _, name := range names {
		must(n.t, n.cluster.Create(n.t.Context(), n.Pod(name, corev1.VolumeSource{})))
	}
	return began
}

// awaitPodTold waits for the reason's Event on the pod, and for the plugin to give that reason first. Both must mention the parts.
func (n *node) awaitPodTold(pod, reason string, began time.Time, parts ...string) api.Finding {
	n.t.Helper()
	n.awaitPodEvent(pod, reason, began, parts...)
	var first api.Finding
	await(n.t, func(context.Context) error {
		report, err := sleuthJSON[api.PodReport](n, "pod", n.Name+"/"+pod)
		if err != nil || len(report.Findings) == 0 || string(report.Findings[0].Reason) != reason {
			return fmt.Errorf("%s should be %s, but the plugin says %+v: %w", pod, reason, report.Findings, err)
		}
		first = report.Findings[0]
		return mentions(fmt.Sprint(first.Message, first.Evidence, first.SafeSteps[:min(1, len(first.SafeSteps))]), parts...)
	})
	return first
}

func TestCNIAddFailed(t *testing.T) {
	n, ctx := newNode(t, current, "cni-add"), t.Context()
	_, err := fault.FailCNI(ctx, n.Worker, fault.CNIAdd, refusedToken, fault.AllPods)
	must(t, err)
	began := n.createPods("web", "db")
	n.awaitPodTold("web", "CNIAddFailed", began, "bridge", "credentials", refusedToken)
	n.wantEvents("Node/cni-add CNIAddFailed", "Pod/web CNIAddFailed", "Pod/db CNIAddFailed")
}
