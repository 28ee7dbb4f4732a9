//go:build root && long

package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/csi"
)

func TestVolumeAttachLimitReached(t *testing.T) {
	const reason = "VolumeAttachLimitReached"
	n, ctx := newNode(t, current, "crowded"), t.Context()
	driver, err := csi.NewDriver(ctx, n.cluster, "crowded.lab.invalid")
	must(t, err)
	driver.LimitAttachments(2)
	must(t, driver.StartOn(ctx, n.Worker))
	n.startPods(n.Pod("a", n.claimFrom(driver, "a", cluster.ClaimOptions{})), n.Pod("b", n.claimFrom(driver, "b", cluster.ClaimOptions{})))
	third := n.Pod("third", n.claimFrom(driver, "third", cluster.ClaimOptions{}))
	began := time.Now()
	must(t, n.cluster.Create(ctx, third))
	if f := n.awaitPodTold("third", reason, began, "It has 2 of "+driver.Name+", and a limit of 2"); f.Owner != "node" {
		t.Errorf("its owner is %s", f.Owner)
	}
	n.awaitRaised(reason, began, "a limit of 2")

	n.deletePods("a")
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "third"))
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
	n.wantOnlyReasons(reason)
}

func TestVolumeResizeStuck(t *testing.T) {
	const reason = "VolumeResizeStuck"
	n, ctx := newNode(t, current, "growing"), t.Context()
	driver := n.startDriver()
	dirs := n.startPods(n.Pod("db", n.claimFrom(driver, "db", cluster.ClaimOptions{StorageClass: n.newClass("growing", true)})))

	// No resizer runs. Only the API shows that, until the volume fills up.
	n.kubectl("patch", "pvc", "db", "--namespace", n.Name, `--patch={"spec": {"resources": {"requests": {"storage": "2Gi"}}}}`)
	if minorOf(t, currentVersion()) >= 18 { // Before that, a claim does not show when it was changed.
		for _, args := range [][]string{{"pod", n.Name + "/db"}, {"volume", "pv/pv-growing-db"}} {
			await(t, func(context.Context) error {
				report, err := sleuthJSON[struct{ Findings []api.Finding }](n, args...)
				return errors.Join(err, mentions(fmt.Sprint(report.Findings), reason, "from 1Gi to 2Gi", "The controller is behind"))
			})
		}
	}
	must(t, n.Script(ctx, "cd %s/volumes/kubernetes.io~csi/*/mount; ! head -c 40M /dev/zero >data 2>/dev/null", dirs["db"]))
	n.awaitPodTold("db", reason, time.Now(), "from 1Gi to 2Gi", "The controller is behind")
	n.awaitPodEvent("db", "VolumeFull", time.Now(), "Its expansion to 2Gi has not finished")
	must(t, n.Script(ctx, "rm %s/volumes/kubernetes.io~csi/*/mount/data", dirs["db"]))
	n.awaitResolved(reason, 1)

	driver.FailExpand("resize2fs: Permission denied to resize filesystem")
	must(t, driver.ExpandDisk(ctx, n.Name, "db"))
	n.awaitKubeletEvent("db", "Permission denied to resize")
	n.awaitEarlyEvent(reason, time.Now(), "The node is behind", "Permission denied to resize")
	n.analyze(reason, "The node is behind")
	driver.FailExpand("")
	n.awaitResolved(reason, 2)
	n.wantOnlyReasons(reason, "VolumeFull")
	n.wantHistory()
}
