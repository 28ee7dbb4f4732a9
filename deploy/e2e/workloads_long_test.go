//go:build root && long

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/csi"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

// awaitOneFinding waits until the agent has just one finding of the reason, and it has so many pods.
func (n *node) awaitOneFinding(reason diagnose.Reason, pods int) (found api.Finding) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		node, err := host.AskLoopback[api.Node](ctx, n.Host, api.DefaultPort, api.NodePath)
		findings := slices.DeleteFunc(node.Findings, func(f api.Finding) bool { return f.Reason != reason })
		if len(findings) != 1 || len(findings[0].Pods) != pods {
			return errors.Join(err, fmt.Errorf("the findings are %+v", findings))
		}
		found = findings[0]
		return nil
	})
	return found
}

func TestReplicasWhoseInlineVolumeLacksItsDriver(t *testing.T) {
	const reason = "CSIDriverUnavailable"
	n, ctx := newNode(t, current, "inlined"), t.Context()
	driver, err := csi.NewDriver(ctx, n.cluster, "secrets.csi.invalid")
	must(t, err)
	t.Cleanup(driver.StopAttacher)
	for i := range 5 {
		must(t, n.cluster.Create(ctx, n.Pod(fmt.Sprint("web-", i), driver.Inline())))
	}
	must(t, mentions(n.awaitOneFinding(reason, 5).Message, "CSI driver secrets.csi.invalid,"))
	for i := range 5 {
		must(t, mentions(said(n.awaitEvent(fmt.Sprint("Pod/web-", i), string(reason))), "CSI driver secrets.csi.invalid,"))
	}
	n.wantHistory()
}

func TestAPodThatNamesOneClaimTwice(t *testing.T) {
	n, ctx := newNode(t, current, "twice"), t.Context()
	claim := n.claimFrom(n.startDriver(), "db", cluster.ClaimOptions{})
	pod := n.Pod("db", claim)
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "logs", VolumeSource: claim})
	app := &pod.Spec.Containers[0]
	app.VolumeMounts = append(app.VolumeMounts, corev1.VolumeMount{Name: "logs", MountPath: "/logs"})
	must(t, n.cluster.Create(ctx, pod))
	event := n.awaitEvent("Pod/db", "VolumeMountFailed")
	t.Logf("after %s: %s", event.FirstTimestamp.Sub(n.awaitPodOn(n.Name, n.Name).CreationTimestamp.Time), event.Message)
	must(t, mentions(n.sleuth(1, "pod", "twice/db"), "volumes data and logs name the same claim, db"))
	n.wantHistory()
}
