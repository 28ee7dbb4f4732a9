//go:build root

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/csi"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fuse"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

// awaitHold asks the agent about a volume of the driver, and returns its answer.
func (n *node) awaitHold(driver *csi.Driver, name string, want api.Verdict, parts ...string) string {
	n.t.Helper()
	query := api.VolumeQuery{Name: "pv-" + n.Name + "-" + name, Claim: n.Name + "/" + name, Driver: driver.Name, Handle: "vol-" + n.Name + "-" + name}
	return n.awaitHoldFrom(func(ctx context.Context) (api.Hold, error) {
		return host.AskLoopback[api.Hold](ctx, n.Host, api.DefaultPort, api.HoldPath+"?"+query.Values().Encode())
	}, want, parts...)
}

// awaitHoldFrom waits for a verdict, and fails the test if it sees "released" first.
func (n *node) awaitHoldFrom(ask func(context.Context) (api.Hold, error), want api.Verdict, parts ...string) (answer string) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		hold, err := ask(ctx)
		if err != nil {
			return err
		}
		answer = fmt.Sprintf("%s is %s: %s", hold.Volume, hold.Verdict, strings.Join(hold.Because, " "))
		if hold.Verdict == api.Released && want != api.Released {
			n.t.Fatal(answer)
		}
		return mentions(answer, append(parts, " is "+string(want)+": ")...)
	})
	n.t.Log(answer)
	return answer
}

// awaitVolumes waits until the agent lists just these, each as "NAME POD STATE".
func (n *node) awaitVolumes(want ...string) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		seen, err := host.AskLoopback[api.Node](ctx, n.Host, api.DefaultPort, api.NodePath)
		var got []string
		for _, volume := range seen.Volumes {
			got = append(got, volume.Name+" "+volume.Pod+" "+volume.State)
		}
		if err == nil && !slices.Equal(got, want) {
			return fmt.Errorf("the agent lists %q", got)
		}
		return err
	})
}

func TestTheAgentSaysWhoHoldsAVolume(t *testing.T) {
	n, ctx := newNode(t, current, "hold"), t.Context()
	driver := n.startDriver()
	device := func(name string) string {
		disk, err := driver.Disk("vol-hold-" + name)
		must(t, err)
		return disk.Path
	}
	plain := cluster.ClaimOptions{}
	dirs := n.startPods(n.Pod("db", n.claimFrom(driver, "db", plain)), n.Pod("lazy", n.claimFrom(driver, "lazy", plain)),
		n.Pod("kept", n.claimFrom(driver, "kept", plain)), n.BlockPod("raw", n.claimFrom(driver, "raw", cluster.ClaimOptions{Block: true})))
	n.awaitVolumes("pv-hold-db hold/db mounted", "pv-hold-kept hold/kept mounted", "pv-hold-lazy hold/lazy mounted", "pv-hold-raw hold/raw block")
	n.awaitHold(driver, "db", api.InUse, "mounted for pod hold/db")
	n.awaitHold(driver, "raw", api.InUse, "mapped as a raw device for pod hold/raw", "the kubelet's lock")
	n.wantCleanChecks("pv-hold-db", "hold/db", device("db"), "block")

	// Each of these outlasts its pod, and the kubelet sees nothing wrong.
	lazyMount := dirs["lazy"] + "/volumes/kubernetes.io~csi/pv-hold-lazy/mount"
	endWriter := n.hold("writer", "exec 3>"+lazyMount+"/file; echo data >&3; umount --lazy "+lazyMount)
	endOpener := n.hold("opener", "exec 3<>"+device("raw"))
	endNamespace := n.hold("copier", `exec unshare --mount sh -ec 'findmnt --list --noheadings --output TARGET | grep ^/var/lib/kubelet/ | xargs umount --lazy
		mkdir /run/kept; mount `+device("kept")+` /run/kept; echo held; exec sleep 1000'`)
	n.deletePods("db", "lazy", "kept", "raw")
	for name := range dirs {
		must(t, n.cluster.AwaitGone(ctx, n.Name, name))
	}
	n.awaitVolumes()
	n.awaitHold(driver, "lazy", api.InUse, `an open file of "sleep" (pid `, "writer.service", "ext4 filesystem on "+device("lazy")+" is live")
	n.awaitHold(driver, "raw", api.InUse, `an open file of "sleep" (pid `, "opener.service")
	n.awaitHold(driver, "kept", api.InUse, `the mount namespace of "sleep" (pid `, "copier.service")
	n.awaitHold(driver, "db", api.Released, device("db"))

	endWriter()
	endOpener()
	endNamespace()
	for _, name := range []string{"lazy", "raw", "kept"} {
		n.awaitHold(driver, name, api.Released, device(name))
	}

	// Nothing on a loop device names its volume, so the next agent cannot tell.
	_, err := n.cluster.Kubectl(ctx, "delete", "pod", "--namespace=nodesleuth", "--field-selector=spec.nodeName="+n.Name)
	must(t, err)
	n.awaitHold(driver, "db", api.Unknown, "does not know which device")

	// check must tell a slow mount from one that hangs, and must not hang with it.
	share, _ := n.startOnFUSE("share")
	share.Break(fuse.Fault{Delay: 5 * time.Second})
	n.keepCalling(share)
	// It is retried, because a stall of the machine can make a slow mount seem hung.
	await(t, func(ctx context.Context) error { _, err := n.Run(ctx, agentBinary, "check"); return err })
	share.Break(fuse.Fault{Hang: true})
	n.check("MountHung", "hold/share", "pv-hold-share")
	n.checkWithAPI("MountHung", "hold/share")
}
