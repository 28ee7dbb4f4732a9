//go:build root

package e2e

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// startPods runs pods, and returns their directories on the node by name.
func (n *node) startPods(pods ...*corev1.Pod) map[string]string {
	n.t.Helper()
	for _, pod := range pods {
		must(n.t, n.cluster.Create(n.t.Context(), pod))
	}
	dirs := map[string]string{}
	for _, pod := range pods {
		must(n.t, n.cluster.AwaitRunning(n.t.Context(), n.Name, pod.Name))
		must(n.t, n.cluster.Get(n.t.Context(), "/api/v1/namespaces/"+n.Name+"/pods/"+pod.Name, pod))
		dirs[pod.Name] = "/var/lib/kubelet/pods/" + string(pod.UID)
	}
	return dirs
}

// hold runs a shell command in the unit NAME.service, and then sleeps there, as a user other than root.
func (n *node) hold(name, command string) (release func()) {
	n.t.Helper()
	daemon, err := n.Spawn(name, "sh", "-ec", command+"; echo held; exec setpriv --reuid=1234 sleep 1000")
	must(n.t, err)
	await(n.t, func(context.Context) error { return mentions(daemon.Output(), "held") })
	return func() { _ = daemon.Stop(syscall.SIGKILL) }
}

// awaitNodeWarning waits for an Event on the Node that has all the parts.
func (n *node) awaitNodeWarning(reason diagnose.Reason, parts ...string) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		events, err := n.events(ctx)
		for _, event := range events["Node/"+n.Name+" "+string(reason)] {
			if err = mentions(said(event), parts...); err == nil {
				n.t.Log(event.Message)
				return nil
			}
		}
		return fmt.Errorf("no Event %s has %q: %w", reason, parts, err)
	})
}

func TestVolumeUnmountStuck(t *testing.T) {
	const reason = "VolumeUnmountStuck"
	n, ctx := newNode(t, current, "unmount"), t.Context()
	driver := n.startDriver()
	// The near misses: a pod that takes its time to stop, and one that only a finalizer keeps.
	slow, kept := n.Pod("slow", n.claimFrom(driver, "slow", cluster.ClaimOptions{})), n.Pod("kept", n.claimFrom(driver, "kept", cluster.ClaimOptions{}))
	slow.Spec.TerminationGracePeriodSeconds, kept.Finalizers = new(int64(3600)), []string{"lab.invalid/keep"}
	dirs := n.startPods(slow, kept, n.Pod("inline", driver.Inline()),
		n.Pod("db", n.claimFrom(driver, "db", cluster.ClaimOptions{})), n.Pod("staged", n.claimFrom(driver, "staged", cluster.ClaimOptions{})))

	const volumes = "/volumes/kubernetes.io~csi/"
	disk, err := driver.Disk("vol-unmount-staged")
	must(t, err)
	endBackup := n.hold("backup", "exec 3>"+dirs["db"]+volumes+"pv-unmount-db/mount/file")
	endShell := n.hold("shell", "cd $(findmnt --noheadings --output TARGET --source "+disk.Path+" | grep globalmount)")
	n.hold("scanner", "cd "+dirs["inline"]+volumes+"data/mount")
	n.deletePods("db", "inline", "slow", "kept")
	began := time.Now()

	must(t, mentions(said(n.awaitEvent("Pod/db", string(reason))), "volume pv-unmount-db stays mounted", `an open file of "sleep" (pid `, "backup.service", "target is busy"))
	t.Logf("the pod's Event came after %.0f s", time.Since(began).Seconds())
	n.deletePods("staged") // Only now, so that it cannot raise and clear the condition before db does.
	must(t, mentions(said(n.awaitEvent("Pod/inline", string(reason))), "the working directory of", "scanner.service"))
	n.awaitNodeWarning(reason, "volume pv-unmount-staged stays staged", "pod unmount/staged", "the working directory of", "shell.service")
	endShell()
	must(t, mentions(said(n.awaitEvent("Node/unmount", "Resolved")), string(reason)))
	n.awaitRaised(reason, began, "pod unmount/db", "pv-unmount-db", "backup.service")
	n.killAgent(reason)

	// By now the kubelet would wait up to 2 minutes before it tried again.
	must(t, n.RestartKubelet(ctx))
	// The inline volume stays stuck, and must not keep the condition.
	endBackup()
	must(t, n.cluster.AwaitGone(ctx, n.Name, "db"))
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
	events, err := n.events(ctx)
	must(t, err)
	for key, found := range events {
		for _, event := range found {
			if text := key + said(event); strings.Contains(text, "slow") || (strings.Contains(text, "kept") && event.Reason != "PodFinalizerStuck") || strings.Contains(event.Message, "unmount/inline") {
				t.Errorf("%s: %s", key, event.Message)
			}
		}
	}
}

func TestWhatPodsLeaveBehindGivesEvents(t *testing.T) {
	n, ctx := newNode(t, current, "leftovers"), t.Context()
	driver := n.startDriver()
	n.servesEachVolumeMode(driver)
	block := cluster.ClaimOptions{Block: true}
	n.startPods(n.BlockPod("raw", n.claimFrom(driver, "raw", block)), n.BlockPod("lost", n.claimFrom(driver, "lost", block)))

	const orphan = "/var/lib/kubelet/pods/00000000-0000-0000-0000-000000000001"
	const volume = "/volumes/kubernetes.io~nfs/old"
	// The kubelet would remove the directories if it saw them empty.
	_, err := n.Run(ctx, "sh", "-ec", "install -D /dev/null /var/lib/orphan"+volume+"/stray; mv /var/lib/orphan "+orphan)
	must(t, err)
	_, err = n.Run(ctx, "sh", "-ec", "umount /var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/publish/pv-leftovers-lost/*")
	must(t, err)
	driver.HangUnpublish(true)
	n.deletePods("raw")
	began := time.Now()

	message := said(n.awaitEvent("Pod/raw", "VolumeUnmountStuck"))
	must(t, mentions(message, "volume pv-leftovers-raw stays mapped", "logged no cause"))
	if strings.Contains(message, "held by") {
		t.Errorf("the kubelet's own loop device is no holder: %s", message)
	}
	n.awaitNodeWarning("OrphanedPodVolume", orphan, "No pod waits", "findmnt | grep ")
	must(t, mentions(said(n.awaitEvent("Pod/lost", "MountMissing")), "pv-leftovers-lost", "no longer mapped"))
	t.Logf("the Events came within %.0f s", time.Since(began).Seconds())

	driver.HangUnpublish(false)
	// The Event advises this. A 1.17 kubelet keeps complaining if a volume's directory is only emptied.
	_, err = n.Run(ctx, "mv", orphan+volume, "/var/lib/kept")
	must(t, err)
	n.deletePods("lost")
	ended := time.Now()
	n.awaitEvent("Pod/raw", "Resolved")
	await(t, func(ctx context.Context) error {
		events, err := n.events(ctx)
		if resolved := events["Node/leftovers Resolved"]; err == nil && len(resolved) != 3 {
			return fmt.Errorf("%d findings are resolved", len(resolved))
		}
		return err
	})
	t.Logf("all cleared within %.0f s", time.Since(ended).Seconds())
	n.wantHistory()
}
