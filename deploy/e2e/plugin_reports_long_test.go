//go:build root && long

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fuse"
	"github.com/nodesleuth/nodesleuth/deploy/lab/loop"
)

// awaitReported waits until the plugin has a finding of the reason on this node, about the pod.
func (n *node) awaitReported(reason diagnose.Reason, pod string, args ...string) {
	n.t.Helper()
	pod = n.Name + "/" + pod
	await(n.t, func(context.Context) error {
		report, err := sleuthJSON[pluginReport](n, args...)
		if slices.ContainsFunc(report.Findings, func(f api.Finding) bool {
			return f.Reason == reason && (slices.Contains(f.Pods, pod) || strings.Contains(f.Message, pod))
		}) {
			return nil
		}
		return errors.Join(err, fmt.Errorf("%q has no %s for %s: %+v", args, reason, pod, report))
	})
	n.sleuth(1, args...)
}

func TestTheVolumeCommandsTellWhatTheAgentsReport(t *testing.T) {
	n, ctx := newNode(t, current, "reports"), t.Context()
	driver := n.startDriver()
	dirs := n.startPods(n.Pod("busy", n.claimFrom(driver, "busy", cluster.ClaimOptions{})), n.Pod("well", n.claimFrom(driver, "well", cluster.ClaimOptions{})))
	_, storage := n.startWriting("hung")

	// The kubelet runs fsck before it mounts, and logs nothing while it waits for it.
	_, err := n.Run(ctx, "sh", "-ec", `printf '#!/bin/sh\nexec sleep 1000\n' >/run/fsck; chmod +x /run/fsck; mount --bind /run/fsck /sbin/fsck`)
	must(t, err)
	disk, err := loop.NewDisk(ctx, n.Host, "silent")
	must(t, err)
	n.createOnClaim("silent", disk.Source())
	n.hold("backup", "exec 3>"+dirs["busy"]+"/volumes/kubernetes.io~csi/pv-reports-busy/mount/file")
	n.deletePods("busy")
	storage.Break(fuse.Fault{Hang: true})

	// This user may not ask the agents, and sees only what they have written to the API.
	reader := n.newReader(n.Name+"-reader", pluginResources, "")
	for _, stuck := range []struct {
		name   string
		reason diagnose.Reason
	}{{"hung", "MountHung"}, {"busy", "VolumeUnmountStuck"}, {"silent", "VolumeMountTimeout"}} {
		n.awaitReported(stuck.reason, stuck.name, "volume", "pv-reports-"+stuck.name)
		n.awaitReported(stuck.reason, stuck.name, "volume")
		n.awaitReported(stuck.reason, stuck.name, "volume", "pv-reports-"+stuck.name, reader)
	}
	must(t, mentions(n.sleuth(0, "volume", "pv-reports-well"), "Nothing about this volume is stuck.\n"))
	n.sleuth(0, "volume", "pv-reports-well", reader)
}
