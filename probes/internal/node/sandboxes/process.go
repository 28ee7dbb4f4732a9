package sandboxes

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodesleuth/nodesleuth/probes/internal/threads"
)

// process tells one process from a later one with the same pid.
type process struct {
	pid   int
	start uint64
}

func (p process) startedAt(booted time.Time) time.Time {
	return booted.Add(time.Duration(p.start) * threads.Tick)
}

func (p process) isAlive(procDir string) bool {
	now, ok := readProcess(procDir, p.pid)
	return ok && now == p
}

// readProcess reports false for one that has ended, or that runc has yet to turn into a container.
func readProcess(procDir string, pid int) (process, bool) {
	proc, err := procfs.NewFS(procDir)
	if err != nil {
		return process{}, false
	}
	found, err := proc.Proc(pid)
	if err != nil {
		return process{}, false
	}
	stat, err := found.Stat()
	return process{pid, stat.Starttime}, err == nil && stat.State != "Z" && !strings.HasPrefix(stat.Comm, "runc:")
}

func oldestOf(procDir string, pids []int) (oldest process, found bool) {
	for _, pid := range pids {
		if p, ok := readProcess(procDir, pid); ok && (!found || p.start < oldest.start) {
			oldest, found = p, true
		}
	}
	return oldest, found
}

// findSandbox returns the oldest of a pod's processes, unless that belongs to a container.
// The kubelet gives each container mounts from the pod's directory, and gives a sandbox none.
func findSandbox(procDir, podUID string, pids []int) (process, bool) {
	oldest, ok := oldestOf(procDir, pids)
	if !ok {
		return process{}, false
	}
	mounts, err := os.ReadFile(filepath.Join(procDir, strconv.Itoa(oldest.pid), "mountinfo"))
	return oldest, err == nil && len(mounts) > 0 && !bytes.Contains(mounts, []byte("/"+podUID+"/"))
}
