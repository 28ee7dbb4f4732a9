//go:build root && long

package e2e

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

// helperFootprint sums the agent's processes. Memory is anonymous, in MiB: the rest is their one executable.
type helperFootprint struct{ agentPID, helpers, agentThreads, helperThreads, memory int }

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
				f.agentPID, f.agentThreads = process.PID, len(threads)
			case args[1] == "(mount helper)":
				f.helpers, f.helperThreads = f.helpers+1, f.helperThreads+len(threads)
			}
			bytes += status.RssAnon
			break
		}
	}
	f.memory = int(bytes >> 20)
	return f
}

// mountFifty returns once the agent has called each.
func (n *node) mountFifty(dir string) []*lab.FUSE {
	n.t.Helper()
	var fuses []*lab.FUSE
	for i := range 50 {
		fuse, err := n.MountFUSE(filepath.Join(dir, fmt.Sprint("pv-", i)))
		must(n.t, err)
		n.t.Cleanup(fuse.Mend)
		fuse.Break(lab.FUSEFault{Program: helperProgram})
		fuses = append(fuses, fuse)
	}
	awaitEach(n, fuses, "has had no call", func(fuse *lab.FUSE) bool { return fuse.Answered() > 0 })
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

// Each cycle is a mount, a call by the agent's pod, an unmount, and the filesystem's end in every namespace.
func (n *node) releasesTwoHundredMounts(dir string) {
	busy := 0
	for range 4 {
		fuses := n.mountFifty(dir)
		for _, fuse := range fuses {
			// This pod is not leaving, so an unmount may meet a call. The kubelet would try again too.
			err := fuse.Unmount()
			if errors.Is(err, syscall.EBUSY) {
				busy++
				await(n.t, func(context.Context) error { return fuse.Unmount() })
			} else {
				must(n.t, err)
			}
		}
		awaitEach(n, fuses, "is still held", (*lab.FUSE).Released)
	}
	n.t.Logf("%d of 200 unmounts met a call", busy)
	if busy > 20 {
		n.t.Error("the agent keeps mounts busy between its calls")
	}
}

func heldBy(fuses []*lab.FUSE) (calls int) {
	for _, fuse := range fuses {
		calls += fuse.Held()
	}
	return calls
}

// This is the worst kind of hang: no signal ends a call.
func (n *node) staysFlatWithFiftyHungMounts(dir string) {
	const share = 6 // The calls that one kind of daemon may hold.
	t := n.t
	sibling, _ := n.startOnFUSE("sibling")
	other, err := n.MountFUSEOfKind("/run/fuse/other", "other")
	must(t, err)
	t.Cleanup(other.Mend)
	n.startOnClaim("other", other.Source())
	fuses := n.mountFifty(dir)
	before := n.helperFootprint()

	// The workload waits on each too.
	for _, fuse := range fuses {
		fuse.Break(lab.FUSEFault{Hang: true})
	}
	_, err = n.Spawn("workload", "sh", "-c", `for mount in "$0"/*; do stat --file-system "$mount" & done; wait`, dir)
	must(t, err)
	awaitEach(n, fuses, "has no waiter", func(fuse *lab.FUSE) bool { return fuse.Held() > 0 })
	n.awaitEvent("Pod/many", string(diagnose.MountHung))

	began := time.Now()
	other.Break(lab.FUSEFault{Hang: true, Interruptible: true, Program: helperProgram})
	must(t, sibling.Close())
	n.awaitEvent("Pod/sibling", string(diagnose.MountStale))
	t.Logf("beside 50 hung mounts, a stale one of their kind was told after %.0f s", time.Since(began).Seconds())
	n.awaitEvent("Pod/other", string(diagnose.MountHung))
	t.Logf("and a hung one of another kind after %.0f s", time.Since(began).Seconds())

	after, calls := n.helperFootprint(), heldBy(fuses)-len(fuses)
	t.Logf("with 50 mounts: %+v; once they hang: %+v, with %d calls on them", before, after, calls)
	if calls > share || after.helperThreads > before.helperThreads+share+6 || after.agentThreads > before.agentThreads+5 || after.memory > before.memory+10 {
		t.Error("the agent has grown")
	}

	// The agent exits all the same, and its pod's cgroup goes once the calls are answered.
	n.deleteAgent()
	for _, fuse := range fuses {
		fuse.Mend()
	}
	n.awaitNextAgent()
}
