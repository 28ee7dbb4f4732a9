//go:build root

package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

func TestCSIDriverUnavailable(t *testing.T) {
	const reason = diagnose.CSIDriverUnavailable
	n, ctx := newNode(t, current, "driverless"), t.Context()
	driver := n.startDriver()
	driver.KillOn(n.Worker)
	must(t, n.cluster.Create(ctx, n.Pod("db", n.claimFrom(driver, "db", lab.ClaimOptions{}))))
	began := time.Now()
	must(t, mentions(n.awaitEvent("Pod/db", string(reason)).Message, "driverless.csi.invalid", "does not answer on its socket"))

	n.awaitRaised(reason, began, "pod driverless/db", "driverless.csi.invalid")
	must(t, driver.StartOn(ctx, n.Worker))
	must(t, n.RestartKubelet(ctx)) // Cuts its backoff short.
	n.wantMended(reason, n.Name, "db")
	n.wantEvents(n.toldOnce(reason, "db")...)
}

func TestCSIOperationStuck(t *testing.T) {
	const reason = diagnose.CSIOperationStuck
	n, ctx := newNode(t, current, "hungcall"), t.Context()
	driver := n.startDriver()
	driver.HangStage(true)
	must(t, n.cluster.Create(ctx, n.Pod("db", n.claimFrom(driver, "db", lab.ClaimOptions{}))))

	n.awaitRaised(reason, time.Now(), "pod hungcall/db", "does not return", "DeadlineExceeded")
	await(t, func(ctx context.Context) error {
		condition, err := n.Condition(ctx, corev1.NodeConditionType(diagnose.VolumeMountProblem))
		return errors.Join(err, mentions(condition.Message, "DeadlineExceeded", "are only the retries"))
	})
	driver.HangStage(false)
	n.wantMended(reason, n.Name, "db")
	n.wantEvents(n.toldOnce(reason, "db")...)
}

func TestVolumeMetadataCorrupt(t *testing.T) {
	const reason = diagnose.VolumeMetadataCorrupt
	n, ctx := newNode(t, current, "metadata"), t.Context()
	must(t, n.cluster.Create(ctx, n.Pod("db", n.claimFrom(n.startDriver(), "db", lab.ClaimOptions{}))))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "db"))
	edit := func(script string) {
		t.Helper()
		_, err := n.Run(ctx, "sh", "-ec", "cd /var/lib/kubelet/pods/*/volumes/kubernetes.io~csi/pv-metadata-db; "+script)
		must(t, err)
	}
	edit("cp vol_data.json /run; : >vol_data.json")
	n.deletePods("db")

	n.awaitRaised(reason, time.Now(), "pod metadata/db", "vol_data.json is empty")
	edit("cp /run/vol_data.json .")
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
}

func TestVolumeSourceSyncTimeout(t *testing.T) {
	const reason = diagnose.VolumeSourceSyncTimeout
	n, ctx := newNode(t, current, "unsynced"), t.Context()
	mend, err := n.RefuseConfigMaps(ctx)
	must(t, err)
	settings, volume := n.ConfigMap("settings")
	must(t, n.cluster.Create(ctx, settings, n.Pod("web", volume)))

	n.awaitRaised(reason, time.Now(), "pod unsynced/web", "Storage is not at fault", "unable to handle the request")
	must(t, mend(ctx))
	must(t, n.RestartKubelet(ctx)) // Cuts its backoff short.
	n.wantMended(reason, n.Name, "web")
	n.wantEvents(n.toldOnce(reason, "web")...)
}

func (n *node) wantNeverTold(pod string, reason diagnose.Reason) {
	n.t.Helper()
	events, err := n.events(n.t.Context())
	must(n.t, err)
	for _, event := range events["Pod/"+pod+" "+string(reason)] {
		n.t.Errorf("pod %s was told %s: %s", pod, reason, event.Message)
	}
}

// tellsOfSlowOwnership leaves the pod "staged" waiting for an attacher that is at work.
func (n *node) tellsOfSlowOwnership(driver *lab.CSIDriver) {
	t, ctx := n.t, n.t.Context()
	fuse, err := n.MountFUSE("/run/fuse/owned")
	must(t, err)
	t.Cleanup(fuse.Mend)
	fuse.Break(lab.FUSEFault{Hang: true, Chown: true})
	claim, err := n.Claim(ctx, "owned", fuse.Source())
	must(t, err)
	owned := n.Pod("owned", claim)
	owned.Spec.SecurityContext = &corev1.PodSecurityContext{FSGroup: new(int64(1234))}
	driver.HangAttach(true)
	must(t, n.cluster.Create(ctx, owned, n.Pod("staged", n.claimFrom(driver, "staged", lab.ClaimOptions{}))))
	began := time.Now()

	message := n.awaitEvent("Pod/owned", string(diagnose.VolumeOwnershipSlow)).Message
	t.Logf("after %.0f s: %s", time.Since(began).Seconds(), message)
	must(t, mentions(message, "pv-"+n.Name+"-owned", "fsGroup"))
	n.wantNeverTold("staged", diagnose.VolumeNotAttached) // That is no finding for 2 minutes.
	fuse.Mend()
}

func (n *node) tellsOfAFailedStageAndThenOfNoDriver(driver *lab.CSIDriver) {
	t := n.t
	driver.FailStage("no such image")
	driver.HangAttach(false)
	must(t, mentions(n.awaitEvent("Pod/staged", string(diagnose.VolumeMountFailed)).Message, "code = Internal desc = no such image", driver.Name))
	must(t, driver.StopOn(n.Worker))
	must(t, mentions(n.awaitEvent("Pod/staged", string(diagnose.CSIDriverUnavailable)).Message, "is not registered with the kubelet"))
	n.awaitEvent("Pod/owned", "Resolved")
	n.deletePods("staged")
}
