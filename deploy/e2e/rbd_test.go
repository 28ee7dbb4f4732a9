//go:build root

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/tools/txtar"

	"github.com/nodesleuth/nodesleuth/deploy/lab/loop"
)

// replayRBD puts a recording of sysfs in dir, with rbd0 given the number of the disk that stands in for it.
func replayRBD(t *testing.T, dir, recording string, disk loop.Disk) {
	t.Helper()
	archive, err := txtar.ParseFile("../../probes/internal/storage/rbd/testdata/" + recording + ".txtar")
	must(t, err)
	var stat unix.Stat_t
	must(t, unix.Stat(disk.Path, &stat))
	for _, file := range archive.Files {
		if file.Name == "block/rbd0/dev" {
			file.Data = fmt.Appendf(nil, "%d:%d\n", unix.Major(stat.Rdev), unix.Minor(stat.Rdev))
		}
		path := filepath.Join(dir, file.Name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		// The change is atomic, as in sysfs.
		must(t, os.WriteFile(dir+"/next", file.Data, 0o644))
		must(t, os.Rename(dir+"/next", path))
	}
}

func TestRBDIOStalled(t *testing.T) {
	const reason = "RBDIOStalled"
	n, ctx := newNode(t, current, "rbd"), t.Context()
	disk := n.startOnDisk("db")
	recordings := n.Root() + "/run/sysfs"
	replayRBD(t, recordings, "healthy-writing", disk)
	_, err := n.Run(ctx, "sh", "-ec", "mount --bind /run/sysfs/bus /sys/bus; mount --bind /run/sysfs/block /sys/block")
	must(t, err)
	// Only a new pod sees those mounts.
	_, err = n.cluster.Kubectl(ctx, "delete", "pod", "--namespace=nodesleuth", "--field-selector=spec.nodeName="+n.Name)
	must(t, err)
	_, err = n.AwaitAgent(ctx)
	must(t, err)

	replayRBD(t, recordings, "osd-sigstop-5s", disk)
	n.awaitRaised(reason, time.Now(), "kube/img1 (/dev/rbd0, volume pv-rbd-db)", "pod rbd/db", "/dev/rbd1")
	// sysfs has no record of when a stall began, so only the cluster can tell the next agent.
	n.killAgent(reason)

	replayRBD(t, recordings, "osd-sigstop-recovered", disk)
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
	n.wantEvents(n.oneEpisode(reason, "db")...)
}
