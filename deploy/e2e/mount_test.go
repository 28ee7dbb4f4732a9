//go:build root

package e2e

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

func TestCSIDriverUnavailable(t *testing.T) {
	const reason = diagnose.CSIDriverUnavailable
	n, ctx := newNode(t, current, "driverless"), t.Context()
	driver := n.ownDriver()
	driver.KillOn(n.Worker)
	must(t, n.cluster.Create(ctx, n.Pod("db", claimOf(t, driver, n.Worker, "db", lab.ClaimOptions{}))))
	began := time.Now()
	must(t, mentions(n.awaitEvent("Pod/db", string(reason)).Message, "driverless.csi.invalid"))

	n.awaitRaised(reason, began, "pod driverless/db", "driverless.csi.invalid")
	must(t, driver.StartOn(ctx, n.Worker))
	must(t, n.RestartKubelet(ctx)) // Cuts its backoff short.
	n.wantMended(reason, n.Name, "db")
	n.wantEvents(n.toldOnce(reason, "db")...)
}

func TestCSIOperationStuck(t *testing.T) {
	const reason = diagnose.CSIOperationStuck
	n, ctx := newNode(t, current, "hungcall"), t.Context()
	driver := n.ownDriver()
	driver.HangStage(true)
	must(t, n.cluster.Create(ctx, n.Pod("db", claimOf(t, driver, n.Worker, "db", lab.ClaimOptions{}))))

	n.awaitRaised(reason, time.Now(), "pod hungcall/db", "does not return", "DeadlineExceeded")
	driver.HangStage(false)
	n.wantMended(reason, n.Name, "db")
	n.wantEvents(n.toldOnce(reason, "db")...)
}

func TestVolumeMetadataCorrupt(t *testing.T) {
	const reason = diagnose.VolumeMetadataCorrupt
	n, ctx := newNode(t, current, "metadata"), t.Context()
	must(t, n.cluster.Create(ctx, n.Pod("db", claimOf(t, n.ownDriver(), n.Worker, "db", lab.ClaimOptions{}))))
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
