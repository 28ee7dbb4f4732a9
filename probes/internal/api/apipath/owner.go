package apipath

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/cgroup"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// A scan reads every open file of every process, so there are at most this many in a period.
const (
	scansPerPeriod = 8
	scanPeriod     = time.Minute
)

// ownerCache finds the process behind a connection that is older than the
// tracer, as the kubelet's usually is.
type ownerCache struct {
	procDir string
	since   time.Time
	byInode map[uint64]facts.Process
}

// originOf returns a Connect that says only which process the event is of, and whether it is in another network namespace.
func (c *ownerCache) originOf(event bpf.Event, now time.Time) facts.Connect {
	process := facts.Process{PID: event.PID, Name: quote.Clean(event.Command)}
	if event.Command == "" {
		process = c.find(event.Inode, now)
	}
	return facts.Connect{Process: process, Isolated: event.OtherNetwork != 0}
}

func (c *ownerCache) find(inode uint64, now time.Time) facts.Process {
	if now.Sub(c.since) > scanPeriod {
		c.since, c.byInode = now, map[uint64]facts.Process{}
	}
	owner, known := c.byInode[inode]
	if !known && inode != 0 && len(c.byInode) < scansPerPeriod {
		owner = scanForOwner(c.procDir, inode)
		c.byInode[inode] = owner
	}
	return owner
}

// scanForOwner only reads links, which never touches the files behind them.
func scanForOwner(procDir string, inode uint64) facts.Process {
	proc, err := procfs.NewFS(procDir)
	if err != nil {
		return facts.Process{}
	}
	processes, _ := proc.AllProcs() // What cannot be read has no owner to show.
	slices.SortFunc(processes, func(a, b procfs.Proc) int { return cmp.Compare(a.PID, b.PID) })
	link := fmt.Sprintf("socket:[%d]", inode)
	for _, process := range processes {
		if targets, _ := process.FileDescriptorTargets(); slices.Contains(targets, link) {
			name, _ := process.Comm()
			return facts.Process{PID: process.PID, Name: quote.Clean(name)}
		}
	}
	return facts.Process{}
}

// podCache finds the pod that a network namespace belongs to. Its entries last 2 s, as the kernel reuses the namespaces' numbers.
type podCache struct {
	procDir   string
	since     time.Time
	byNetwork map[uint32]string
}

// find gives "" for a namespace that is no pod's. It reports false if the process has gone.
func (c *podCache) find(network uint32, pid int, now time.Time) (dirUID string, ok bool) {
	if now.Sub(c.since) > 2*time.Second {
		c.since, c.byNetwork = now, map[uint32]string{}
	}
	if dirUID, ok := c.byNetwork[network]; ok {
		return dirUID, true
	}
	cgroups, err := os.ReadFile(filepath.Join(c.procDir, strconv.Itoa(pid), "cgroup"))
	dirUID, unit := cgroup.Place(string(cgroups))
	// In cgroup v1, a process that is exiting is already shown at the root.
	if err != nil || dirUID+unit == "" {
		return "", false
	}
	c.byNetwork[network] = dirUID
	return dirUID, true
}
