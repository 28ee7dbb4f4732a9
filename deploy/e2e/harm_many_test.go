//go:build root && long

package e2e

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodesleuth/nodesleuth/deploy/lab/fuse"
)

// helperFootprint sums over the agent's processes. It counts only anonymous memory, in MiB, because they share one executable.
type helperFootprint struct{ helpers, agentThreads, memory int }

func (n *node) helperFootprint() (f helperFootprint) {
	n.t.Helper()
	proc, err := procfs.NewFS(n.Root() + "/proc")
	must(n.t, err)
	processes, err := proc.AllProcs()
	must(n.t, err)
	var bytes uint64
	for _, process := range processes {
		// A process may exit while it is read. One that was killed lives on in the threads that hang, and only they have its memory.
		threads, _ := proc.AllThreads(process.PID)
		for _, thread := range threads {
			args, _ := thread.CmdLine()
			status, err := thread.NewStatus()
			if err != nil || len(args) == 0 {
				continue
			}
			switch {
			case len(args) < 2 || filepath.Base(args[0]) != "nodesleuth":
				status.RssAnon = 0
			case args[1] == "run":
				f.agentThreads = len(threads)
			case args[1] == "(mount helper)":
				f.helpers++
			}
			bytes += status.RssAnon
			break
		}
	}
	f.memory = int(bytes >> 20)
	return f
}

func (n *node) mountFifty(dir string) []*fuse.FS {
	n.t.Helper()
	var shares []*fuse.FS
	for i := range 50 {
		share, err := fuse.Mount(n.Host, filepath.Join(dir, fmt.Sprint("pv-", i)))
		must(n.t, err)
		n.t.Cleanup(share.Repair)
		shares = append(shares, share)
	}
	return shares
}

func awaitEach(n *node, shares []*fuse.FS, otherwise string, done func(*fuse.FS) bool) {
	n.t.Helper()
	await(n.t, func(context.Context) error {
		if i := slices.IndexFunc(shares, func(share *fuse.FS) bool { return !done(share) }); i >= 0 {
			return fmt.Errorf("%s %s", shares[i].Path, otherwise)
		}
		return nil
	})
}

// This is the worst kind of hang: no signal ends a call.
func (n *node) staysFlatWithFiftyHungMounts(dir string) {
	t := n.t
	sibling, _ := n.startOnFUSE("sibling")
	other, err := fuse.MountOfKind(n.Host, "/run/fuse/other", "other")
	must(t, err)
	t.Cleanup(other.Repair)
	n.startOnClaim("other", other.Source())
	shares := n.mountFifty(dir)
	before := n.helperFootprint()

	for _, share := range shares {
		share.Break(fuse.Fault{Hang: true})
	}
	workload, err := n.Spawn("workload", "sh", "-c", `for mount in "$0"/*; do stat --file-system "$mount" & done; wait; echo finished`, dir)
	must(t, err)
	awaitEach(n, shares, "has no waiter", func(share *fuse.FS) bool { return share.Held() > 0 })
	n.awaitEvent("Pod/many", "MountHung")

	began := time.Now()
	n.hang(other)
	must(t, sibling.Close())
	n.awaitEvent("Pod/sibling", "MountStale")
	t.Logf("beside 50 hung mounts, a stale one of their kind was reported after %.0f s", time.Since(began).Seconds())
	n.awaitEvent("Pod/other", "MountHung")
	t.Logf("and a hung one of another kind after %.0f s", time.Since(began).Seconds())

	after := n.helperFootprint()
	t.Logf("with 50 mounts: %+v; once they hang: %+v", before, after)
	if after.helpers > 0 || after.agentThreads > before.agentThreads+5 || after.memory > before.memory+10 {
		t.Error("the agent has grown")
	}

	for _, share := range shares {
		if held := share.Held(); held != 1 {
			t.Errorf("%s holds %d calls, and the workload made one", share.Path, held)
		}
		share.Repair()
	}
	await(t, func(context.Context) error { return mentions(workload.Output(), "finished") })
	for _, share := range shares {
		must(t, share.Unmount())
	}
	awaitEach(n, shares, "is still held", (*fuse.FS).Released)
}
