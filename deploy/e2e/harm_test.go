//go:build root && long

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestTheAgentDoesNoHarm(t *testing.T) {
	n := newNode(t, current, "harmless")
	n.releasesAVolumeOlderThanItself()
	_, path := n.startOnFUSE("many")
	// The kubelet would take minutes over so many claims, so they are mounted where it would put them.
	n.staysFlatWithFiftyHungMounts(filepath.Join(path, "../../kubernetes.io~nfs"))
}

// deleteAgent deletes the agent's pod, and waits until it has gone, which takes every process in it.
func (n *node) deleteAgent() {
	n.t.Helper()
	pod, err := n.AwaitAgent(n.t.Context())
	must(n.t, err)
	_, err = n.cluster.Kubectl(n.t.Context(), "delete", "pod", "--wait=false", "--namespace", pod.Namespace, pod.Name)
	must(n.t, err)
	began := time.Now()
	must(n.t, n.cluster.AwaitGone(n.t.Context(), pod.Namespace, pod.Name))
	n.t.Logf("the agent's pod was gone %.0f s after it was deleted", time.Since(began).Seconds())
}

// awaitNextAgent waits until the next agent has read the mounts.
func (n *node) awaitNextAgent() {
	n.t.Helper()
	pod, err := n.AwaitAgent(n.t.Context())
	must(n.t, err)
	await(n.t, func(ctx context.Context) error {
		_, err := n.Run(ctx, "grep", "-rq", `"probe works".*"volumeHealth"`, fmt.Sprintf("/var/log/pods/%s_%s_%s", pod.Namespace, pod.Name, pod.UID))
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
