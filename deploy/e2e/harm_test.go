//go:build root && long

package e2e

import (
	"context"
	"os"
	"path/filepath"
	"testing"
)

func TestTheAgentDoesNoHarm(t *testing.T) {
	n := newNode(t, current, "harmless")
	n.releasesAVolumeOlderThanItself()
	_, path := n.startOnFUSE("many")
	// The kubelet would take minutes over so many claims, so they are mounted where it would put them.
	n.staysFlatWithFiftyHungMounts(filepath.Join(path, "../../kubernetes.io~nfs"))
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
