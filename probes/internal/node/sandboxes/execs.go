package sandboxes

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// maxMembers bounds the processes of one container that are read.
const maxMembers = 256

// member is a process of a container.
type member struct {
	facts.Process
	parent int
	start  uint64
}

// mayBeInExecHook goes by the pod's spec and status alone.
func mayBeInExecHook(pod *facts.Pod) bool {
	return pod.Next.PostStart.Command != "" || slices.ContainsFunc(pod.Later, func(c facts.Container) bool { return c.PostStart.Command != "" }) ||
		slices.ContainsFunc(pod.Deletion.PreStop, func(hook facts.Hook) bool { return hook.Command != "" && !hook.OnlySleeps })
}

// readExecs finds the processes of a pod's containers whose parent is outside the container, less the first of each.
func (p *ProgressProbe) readExecs(cgroups tree, containers []string, podUID string) (execs []facts.Exec) {
	booted, err := probe.BootTime(p.env.ProcDir())
	if err != nil {
		return nil
	}
	for _, group := range containers {
		members := p.readMembers(cgroups.members([]string{group}))
		if len(members) < 2 {
			continue
		}
		// The kubelet mounts the file for a container's termination message from a directory with that container's name.
		_, path, _ := strings.Cut(p.dirOf(members[0].PID).Text("mountinfo"), "/"+podUID+"/containers/")
		name, _, _ := strings.Cut(path, "/")
		startOf := func(m member) time.Time { return process{start: m.start}.startedAt(booted) }
		for _, m := range members[1:] {
			if !slices.ContainsFunc(members, func(parent member) bool { return parent.PID == m.parent }) {
				execs = append(execs, facts.Exec{Container: name, Process: m.Process, Child: lastDescendant(members, m), Started: startOf(m), ContainerStarted: startOf(members[0])})
			}
		}
	}
	return execs
}

func (p *ProgressProbe) dirOf(pid int) procdir.Dir {
	return procdir.Dir(p.env.ProcDir() + "/" + strconv.Itoa(pid))
}

// readMembers gives the oldest first.
func (p *ProgressProbe) readMembers(pids []int) (members []member) {
	for _, pid := range pids[:min(len(pids), maxMembers)] {
		if stat, ok := p.guard.Stat(p.dirOf(pid)); ok {
			members = append(members, member{facts.Process{PID: pid, Name: quote.Clean(stat.Name)}, stat.Parent, stat.Start})
		}
	}
	slices.SortFunc(members, func(a, b member) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.PID, b.PID)) })
	return members
}

// lastDescendant takes members that are sorted by age, so that a parent comes before its children.
func lastDescendant(members []member, ancestor member) (last facts.Process) {
	family := map[int]bool{ancestor.PID: true}
	for _, m := range members {
		if family[m.parent] {
			family[m.PID], last = true, m.Process
		}
	}
	return last
}
