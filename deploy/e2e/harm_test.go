//go:build root && long

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

// helperProgram starts the helper's command line. A fault limited to it spares the kubelet's own statfs, which would hold the mount too.
const helperProgram = "nodesleuth\x00(mount helper)"

func TestTheAgentDoesNoHarm(t *testing.T) {
	n := newNode(t, current, "harmless")
	n.releasesAVolumeOlderThanItself()
	n.releasesAPodDeletedDuringAHungCall()
	_, path := n.startOnFUSE("many")
	// The kubelet would take minutes over so many claims, so they are mounted where it would put them.
	dir := filepath.Join(path, "../../kubernetes.io~nfs")
	n.releasesTwoHundredMounts(dir)
	n.staysFlatWithFiftyHungMounts(dir)
}

func awaitHeld(t *testing.T, want int, fuses ...*lab.FUSE) {
	t.Helper()
	await(t, func(context.Context) error {
		for _, fuse := range fuses {
			if held := fuse.Held(); held != want {
				return fmt.Errorf("%s holds %d calls, not %d", fuse.Path, held, want)
			}
		}
		return nil
	})
}

// deleteAgent deletes the agent's pod, and waits until its process has exited.
func (n *node) deleteAgent() {
	n.t.Helper()
	pod, err := n.AwaitAgent(n.t.Context())
	must(n.t, err)
	pid := n.helperFootprint().agentPID
	_, err = n.cluster.Kubectl(n.t.Context(), "delete", "pod", "--wait=false", "--namespace", pod.Namespace, pod.Name)
	must(n.t, err)
	began := time.Now()
	await(n.t, func(context.Context) error {
		if n.helperFootprint().agentPID == pid {
			return errors.New("the agent still runs")
		}
		return nil
	})
	n.t.Logf("the agent exited %.1f s after its pod was deleted", time.Since(began).Seconds())
}

// awaitNextAgent waits until the last agent's pod has gone, and the next agent has read the mounts.
func (n *node) awaitNextAgent() {
	n.t.Helper()
	pod, err := n.AwaitAgent(n.t.Context())
	must(n.t, err)
	await(n.t, func(ctx context.Context) error {
		_, err := n.Run(ctx, "grep", "-rq", `"probe works".*"volume health"`, fmt.Sprintf("/var/log/pods/%s_%s_%s", pod.Namespace, pod.Name, pod.UID))
		return err
	})
}

func (n *node) releasesAVolumeOlderThanItself() {
	disk := n.startOnDisk("older")
	n.deleteAgent()
	n.awaitNextAgent()
	n.deletePods("older")
	// An exclusive open, which an unmap needs, fails while any mount namespace has the filesystem.
	await(n.t, func(context.Context) error {
		device, err := os.OpenFile(disk.Path, os.O_RDONLY|os.O_EXCL, 0)
		if err != nil {
			return err
		}
		return device.Close()
	})
}

func (n *node) releasesAPodDeletedDuringAHungCall() {
	// This server lets go of a caller that is killed, as NFS and Ceph do.
	fuse, _ := n.startOnFUSE("deleted")
	fuse.Break(lab.FUSEFault{Hang: true, Interruptible: true, Program: helperProgram})
	awaitHeld(n.t, 1, fuse)
	began := time.Now()
	n.deletePods("deleted")
	must(n.t, n.cluster.AwaitGone(n.t.Context(), n.Name, "deleted"))
	n.t.Logf("a pod deleted during a hung call was gone after %.0f s", time.Since(began).Seconds())
	awaitHeld(n.t, 0, fuse)

	// This one does not. The call must not blind the agent, and the pod must go once it is answered.
	fuse, _ = n.startOnFUSE("deaf")
	other, _ := n.startOnFUSE("bystander")
	fuse.Break(lab.FUSEFault{Hang: true, Program: helperProgram})
	awaitHeld(n.t, 1, fuse)
	n.deletePods("deaf")
	n.awaitEvent("Pod/deaf", string(diagnose.MountHung))
	must(n.t, other.Close())
	n.awaitEvent("Pod/bystander", string(diagnose.MountStale))
	if held := fuse.Held(); held != 1 {
		n.t.Errorf("the mount of a pod that is leaving holds %d calls", held)
	}
	fuse.Mend()
	n.deletePods("bystander")
	must(n.t, n.cluster.AwaitGone(n.t.Context(), n.Name, "deaf"))
}
