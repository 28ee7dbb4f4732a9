package sandboxes

import (
	"cmp"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/threads"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

var containerID = regexp.MustCompile(`[0-9a-f]{64}`)

// briefCommands are those of runc and crun that end at once. "exec" and "events" may rightly go on.
var briefCommands = []string{"create", "start", "kill", "delete", "state", "ps", "pause", "resume", "update"}

type tableEntry struct {
	facts.Process
	dir                 procdir.Dir
	status              threads.Status
	inContainer, zombie bool
}

// A tenant can give a process any name, but cannot put it in the host's pid namespace.
func (e *tableEntry) isShim() bool {
	return !e.inContainer && (e.Name == "containerd-shim" || e.Name == "conmon" || e.Name == "conmonrs")
}

func (e *tableEntry) isRunc() bool { return !e.inContainer && (e.Name == "runc" || e.Name == "crun") }

type processTable struct {
	byPID    map[int]*tableEntry
	children map[int][]*tableEntry
}

// readProcessTable reads each process's status. Unlike stat, that file takes no lock which a hung exec can hold.
func readProcessTable(procDir string) processTable {
	table := processTable{byPID: map[int]*tableEntry{}, children: map[int][]*tableEntry{}}
	for _, dir := range threads.Processes(procDir) {
		text := dir.Text("status")
		pid, _ := strconv.Atoi(filepath.Base(string(dir)))
		parent, err := strconv.Atoi(procdir.Field(text, "PPid"))
		if err != nil {
			continue // It has ended.
		}
		entry := &tableEntry{
			Process: facts.Process{PID: pid, Name: strings.Clone(quote.Clean(procdir.Field(text, "Name")))}, dir: dir, status: threads.ParseStatus(text),
			inContainer: strings.Contains(procdir.Field(text, "NSpid"), "\t"),
		}
		// A parent cannot collect a process that still has threads, or that a debugger has not let go.
		entry.zombie = entry.status.State == "Z" && procdir.Field(text, "Threads") == "1" && procdir.Field(text, "TracerPid") == "0"
		table.byPID[pid], table.children[parent] = entry, append(table.children[parent], entry)
	}
	return table
}

// descendants lists parents before their children. The table is not read in one instant, so it guards against a cycle.
func (t processTable) descendants(of *tableEntry) []*tableEntry {
	all := slices.Clone(t.children[of.PID])
	for i := 0; i < len(all) && len(all) < len(t.byPID); i++ {
		all = append(all, t.children[all[i].PID]...)
	}
	return all
}

// search is one pass over the process table.
type search struct {
	probe *BlockedProbe
	table processTable
	// now is zero in a new agent's first search, which cannot tell when a sleep began.
	now      time.Time
	sleepers map[threads.Thread]sleeper
	found    facts.Blocked
}

func (s *search) run(m members) facts.Blocked {
	s.found.Shims = map[string]facts.Process{}
	pids := slices.Sorted(maps.Keys(s.table.byPID))
	for _, pid := range pids {
		process := s.table.byPID[pid]
		if !process.isShim() && !process.isRunc() {
			continue
		}
		args := s.probe.guard.Text(process.dir, "cmdline")
		uid := cmp.Or(m.byID[containerID.FindString(args)], m.byPID[pid])
		switch {
		case uid == "":
		case process.isRunc():
			s.checkRunc(process, strings.Split(args, "\x00"), uid)
		default:
			s.found.Shims[uid] = process.Process
			s.checkShim(process, uid)
			// A process that is exiting may no longer be listed in its cgroup.
			for _, member := range s.table.descendants(process) {
				m.byPID[member.PID] = uid
			}
		}
	}
	for _, pid := range pids {
		if uid := m.byPID[pid]; uid != "" {
			s.checkKilled(s.table.byPID[pid], uid)
		}
	}
	return s.found
}

func (s *search) checkShim(shim *tableEntry, uid string) {
	if t, ok := findThread(shim, isHeld); ok {
		if blocked, ok := s.confirm(shim, t, uid); ok {
			s.found.Calls = append(s.found.Calls, facts.RuntimeCall{BlockedProcess: blocked})
		}
		return
	}
	for _, child := range s.table.children[shim.PID] {
		if !child.zombie {
			continue
		}
		if exited, ok := s.confirm(child, threads.Thread{Dir: child.dir}, uid); ok {
			s.found.Calls = append(s.found.Calls, facts.RuntimeCall{
				BlockedProcess: facts.BlockedProcess{Process: shim.Process, PodDirUID: uid, State: shim.status.State, Still: true, Since: exited.Since}, Unreaped: child.Process,
			})
		}
	}
}

// checkRunc blames the first of runc and its descendants that is held. If none is, it blames the last, which the others wait for.
func (s *search) checkRunc(runc *tableEntry, args []string, uid string) {
	i := slices.IndexFunc(args, func(arg string) bool { return arg == "exec" || slices.Contains(briefCommands, arg) })
	if i < 0 || args[i] == "exec" {
		return
	}
	var culprit *tableEntry
	var thread threads.Thread
	for _, process := range append([]*tableEntry{runc}, s.table.descendants(runc)...) {
		if t, ok := findThread(process, isHeld); ok {
			culprit, thread = process, t
			break
		} else if process.status.Exists {
			culprit, thread = process, threads.Thread{Dir: process.dir}
		}
	}
	if culprit == nil {
		return
	}
	if blocked, ok := s.confirm(culprit, thread, uid); ok {
		s.found.Calls = append(s.found.Calls, facts.RuntimeCall{BlockedProcess: blocked, Runc: runc.Process, Command: args[i]})
	}
}

func (s *search) checkKilled(process *tableEntry, uid string) {
	if !process.status.Killed && !process.status.Exiting {
		return
	}
	// The first process of a container exits last, and until then sleeps in state S. One that runs is still freeing its memory.
	t, ok := findThread(process, func(status threads.Status) bool { return status.Exists && status.State != "S" && status.State != "R" })
	if !ok {
		return
	}
	if blocked, ok := s.confirm(process, t, uid); ok {
		s.found.Killed = append(s.found.Killed, blocked)
	}
}

// isHeld is true of a thread that is in an uninterruptible sleep, or that a signal or a debugger has stopped.
func isHeld(status threads.Status) bool {
	return status.State == "D" || status.State == "T" || status.State == "t"
}

func findThread(process *tableEntry, matches func(threads.Status) bool) (threads.Thread, bool) {
	for _, t := range threads.Of(process.dir) {
		if matches(t.Status()) {
			return t, true
		}
	}
	return threads.Thread{}, false
}
