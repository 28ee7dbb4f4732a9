package cni

import (
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/threads"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const (
	// maxDelegation bounds the search for a plugin's innermost child.
	maxDelegation = 4
	// minChildAge leaves out the children that a plugin starts again and again while it waits.
	minChildAge = 10 * time.Second
)

// processTable remembers each process's parent, so that a scan reads only the processes that are new and those that have children.
type processTable struct {
	procDir string
	parents map[int]int
	guard   threads.Guard
}

// calls returns the plugins that run now. A process that cannot be read is left out, since it may have ended.
func (t *processTable) calls(now time.Time) (calls []facts.CNICall) {
	children := t.refresh()
	for _, parent := range slices.Sorted(maps.Keys(children)) {
		if !threads.CallsCNI(t.procDir, t.dir(parent)) {
			continue
		}
		for _, pid := range children[parent] {
			call, ok := callIn(t.guard.Text(t.dir(pid), "environ"))
			if !ok {
				continue
			}
			call.Process, call.Started = t.process(pid), t.started(pid)
			for depth := 0; depth < maxDelegation && len(children[pid]) > 0; depth++ {
				pid = children[pid][0]
				if started := t.started(pid); !started.IsZero() && now.Sub(started) >= minChildAge {
					call.Child = t.process(pid)
				}
			}
			if !call.Started.IsZero() {
				calls = append(calls, call)
			}
		}
	}
	return calls
}

// refresh returns each process's children.
func (t *processTable) refresh() map[int][]int {
	parents, children := make(map[int]int, len(t.parents)), map[int][]int{}
	for _, dir := range threads.Processes(t.procDir) {
		pid, _ := strconv.Atoi(filepath.Base(string(dir)))
		parent, known := t.parents[pid]
		if !known {
			parent, _ = strconv.Atoi(procdir.Field(dir.Text("status"), "PPid")) // It is 0 for a process that has ended.
		}
		parents[pid], children[parent] = parent, append(children[parent], pid)
	}
	t.parents = parents
	return children
}

// started is zero for a process that has ended.
func (t *processTable) started(pid int) time.Time {
	stat, ok := t.guard.Stat(t.dir(pid))
	booted, err := probe.BootTime(t.procDir)
	if !ok || err != nil {
		return time.Time{}
	}
	return booted.Add(time.Duration(stat.Start) * threads.Tick)
}

func (t *processTable) dir(pid int) procdir.Dir {
	return procdir.Dir(filepath.Join(t.procDir, strconv.Itoa(pid)))
}

func (t *processTable) process(pid int) facts.Process {
	return facts.Process{PID: pid, Name: quote.Clean(t.dir(pid).Text("comm"))}
}

// callIn reads the command and the pod from a plugin's environment, and keeps nothing else of it.
func callIn(environ string) (call facts.CNICall, ok bool) {
	for variable := range strings.SplitSeq(environ, "\x00") {
		switch name, value, _ := strings.Cut(variable, "="); name {
		case "CNI_COMMAND":
			call.Command = quote.Clean(value)
		case "CNI_ARGS":
			for arg := range strings.SplitSeq(value, ";") {
				key, value, _ := strings.Cut(arg, "=")
				call.Pod.SetCNIArg(key, strings.Clone(value))
			}
		}
	}
	return call, call.Command != "" && call.Pod.Name != ""
}
