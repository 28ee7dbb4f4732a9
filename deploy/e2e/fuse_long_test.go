//go:build root && long

package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fuse"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

// helperProgram is how the helper's command line starts. A fault limited to it spares the kubelet's own statfs, which would also hold the mount.
const helperProgram = "nodesleuth\x00(mount helper)"

func TestFUSEWithFusectl(t *testing.T)   { testFUSE(newNode(t, current, "fusectl"), true) }
func TestFUSEWithNoFusectl(t *testing.T) { testFUSE(newNode(t, current, "no-fusectl"), false) }

func testFUSE(n *node, fusectl bool) {
	t, ctx := n.t, n.t.Context()
	shares, ends := map[string]*fuse.FS{}, map[string]func() error{}
	for _, name := range []string{"deaf", "polite", "hung", "stale"} {
		share, err := fuse.Mount(n.Host, "/run/fuse/"+name)
		must(t, err)
		t.Cleanup(share.Repair)
		shares[name] = share
		ends[name], err = share.ShowDaemon()
		must(t, err)
	}
	if !fusectl {
		must(t, fuse.UnmountFusectl(n.Host))
	}
	// These would read a call of the agent's and never answer it. Only the second would give it up when interrupted.
	shares["deaf"].Break(fuse.Fault{Hang: true, Program: helperProgram})
	shares["polite"].Break(fuse.Fault{Hang: true, Interruptible: true, Program: helperProgram})
	paths := map[string]string{}
	for name, share := range shares {
		paths[name] = n.startOnClaim(name, share.Source())
	}

	began := time.Now()
	n.hang(shares["hung"])
	must(t, ends["stale"]())
	n.awaitEvent("Pod/stale", "MountStale")
	t.Logf("stale after %.0f s", time.Since(began).Seconds())
	must(t, mentions(said(n.awaitEvent("Pod/hung", "MountHung")), "hangs: a call on the mount gets no answer"))
	t.Logf("hung after %.0f s", time.Since(began).Seconds())
	for _, name := range []string{"deaf", "polite"} {
		if calls := shares[name].Held() + shares[name].Answered(); calls > 0 {
			t.Errorf("the agent made %d calls on the mount of pod %s", calls, name)
		}
	}

	// Neither a volume nor the agent's own pod waits for a daemon, and the next agent finds the same.
	n.deletePods("deaf", "polite")
	n.deleteAgent()
	for _, name := range []string{"deaf", "polite"} {
		must(t, errors.Join(n.cluster.AwaitGone(ctx, n.Name, name), shares[name].Unmount()))
	}
	n.awaitNextAgent()
	n.awaitStatus(diagnose.VolumeHealthProblem, corev1.ConditionTrue)
	n.awaitFound("MountStale")
	n.awaitFound("MountHung")

	// The hang outlasts its mount and its pod.
	_, err := n.Run(ctx, "umount", "--lazy", "--no-canonicalize", paths["hung"])
	must(t, err)
	n.deletePods("hung")
	must(t, n.cluster.AwaitGone(ctx, n.Name, "hung"))
	await(t, func(ctx context.Context) error {
		answer, err := host.AskLoopback[api.Node](ctx, n.Host, api.DefaultPort, api.NodePath)
		return errors.Join(err, mentions(fmt.Sprint(answer.Findings), "-hung (fuse.lab from lab), which no pod uses but this node still has, hangs"))
	})
	events, err := n.events(ctx)
	if must(t, err); len(events["Node/"+n.Name+" Resolved"]) > 0 {
		t.Errorf("nothing has ended, but: %+v", events["Node/"+n.Name+" Resolved"])
	}
	n.deletePods("stale")
	shares["hung"].Repair()
	n.awaitCleared("MountHung", time.Now())
	n.wantNoEventsOn("deaf", "polite")
}

// awaitFound waits until the running agent has announced the reason.
func (n *node) awaitFound(reason diagnose.Reason) {
	n.t.Helper()
	pod, err := n.AwaitAgent(n.t.Context())
	must(n.t, err)
	await(n.t, func(ctx context.Context) error {
		_, err := n.Run(ctx, "grep", "-rq", `"found".*`+string(reason), "/var/log/pods/"+pod.Namespace+"_"+pod.Name+"_"+string(pod.UID))
		return err
	})
}
