//go:build root && long

package e2e

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

// helperFootprint sums the agent's processes. Memory is anonymous, in MiB: the rest is their one executable.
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

func (n *node) mountFifty(dir string) []*lab.FUSE {
	n.t.Helper()
	var fuses []*lab.FUSE
	for i := range 50 {
		fuse, err := n.MountFUSE(filepath.Join(dir, fmt.Sprint("pv-", i)))
		must(n.t, err)
		n.t.Cleanup(fuse.Mend)
		fuses = append(fuses, fuse)
	}
	return fuses
}

func awaitEach(n *node, fuses []*lab.FUSE, otherwise string, done func(*lab.FUSE) bool) {
	n.t.Helper()
	await(n.t, func(context.Context) error {
		if i := slices.IndexFunc(fuses, func(fuse *lab.FUSE) bool { return !done(fuse) }); i >= 0 {
			return fmt.Errorf("%s %s", fuses[i].Path, otherwise)
		}
		return nil
	})
}

// This is the worst kind of hang: no signal ends a call.
func (n *node) staysFlatWithFiftyHungMounts(dir string) {
	t := n.t
	sibling, _ := n.startOnFUSE("sibling")
	other, err := n.MountFUSEOfKind("/run/fuse/other", "other")
	must(t, err)
	t.Cleanup(other.Mend)
	n.startOnClaim("other", other.Source())
	fuses := n.mountFifty(dir)
	before := n.helperFootprint()

	for _, fuse := range fuses {
		fuse.Break(lab.FUSEFault{Hang: true})
	}
	workload, err := n.Spawn("workload", "sh", "-c", `for mount in "$0"/*; do stat --file-system "$mount" & done; wait; echo finished`, dir)
	must(t, err)
	awaitEach(n, fuses, "has no waiter", func(fuse *lab.FUSE) bool { return fuse.Held() > 0 })
	n.awaitEvent("Pod/many", string(diagnose.MountHung))

	began := time.Now()
	n.hang(other)
	must(t, sibling.Close())
	n.awaitEvent("Pod/sibling", string(diagnose.MountStale))
	t.Logf("beside 50 hung mounts, a stale one of their kind was told after %.0f s", time.Since(began).Seconds())
	n.awaitEvent("Pod/other", string(diagnose.MountHung))
	t.Logf("and a hung one of another kind after %.0f s", time.Since(began).Seconds())

	after := n.helperFootprint()
	t.Logf("with 50 mounts: %+v; once they hang: %+v", before, after)
	if after.helpers > 0 || after.agentThreads > before.agentThreads+5 || after.memory > before.memory+10 {
		t.Error("the agent has grown")
	}

	for _, fuse := range fuses {
		if held := fuse.Held(); held != 1 {
			t.Errorf("%s holds %d calls, and the workload made one", fuse.Path, held)
		}
		fuse.Mend()
	}
	await(t, func(context.Context) error { return mentions(workload.Output(), "finished") })
	for _, fuse := range fuses {
		must(t, fuse.Unmount())
	}
	awaitEach(n, fuses, "is still held", (*lab.FUSE).Released)
}
