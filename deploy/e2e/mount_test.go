//go:build root

package e2e

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/csi"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fuse"
)

func (n *node) wantNeverReported(pod string, reason diagnose.Reason) {
	n.t.Helper()
	events, err := n.events(n.t.Context())
	must(n.t, err)
	for _, event := range events["Pod/"+pod+" "+string(reason)] {
		n.t.Errorf("pod %s has the Event %s: %s", pod, reason, event.Message)
	}
}

// reportsSlowOwnership leaves the pod "staged" waiting for an attacher that is still working.
func (n *node) reportsSlowOwnership(driver *csi.Driver) {
	t, ctx := n.t, n.t.Context()
	share, err := fuse.Mount(n.Host, "/run/fuse/owned")
	must(t, err)
	t.Cleanup(share.Repair)
	share.Break(fuse.Fault{Hang: true, Chown: true})
	claim, err := n.Claim(ctx, "owned", share.Source())
	must(t, err)
	owned := n.Pod("owned", claim)
	owned.Spec.SecurityContext = &corev1.PodSecurityContext{FSGroup: new(int64(1234))}
	driver.HangAttach(true)
	must(t, n.cluster.Create(ctx, owned, n.Pod("staged", n.claimFrom(driver, "staged", cluster.ClaimOptions{}))))
	began := time.Now()

	message := said(n.awaitEvent("Pod/owned", "VolumeOwnershipSlow"))
	t.Logf("after %.0f s: %s", time.Since(began).Seconds(), message)
	must(t, mentions(message, "pv-"+n.Name+"-owned", "fsGroup"))
	n.wantNeverReported("staged", "VolumeNotAttached") // That wait is not reported for 2 minutes.
	share.Repair()
}

func (n *node) reportsAFailedStageAndThenNoDriver(driver *csi.Driver) {
	t := n.t
	driver.FailStage("no such image")
	driver.HangAttach(false)
	must(t, mentions(said(n.awaitEvent("Pod/staged", "VolumeMountFailed")), "code = Internal desc = no such image", driver.Name))
	must(t, driver.StopOn(n.Worker))
	state := "is not registered with the kubelet"
	if !driver.Unregisters() {
		state = "does not answer on its socket"
	}
	must(t, mentions(said(n.awaitEvent("Pod/staged", "CSIDriverUnavailable")), state))
	n.awaitEvent("Pod/owned", "Resolved")
	n.deletePods("staged")
}
