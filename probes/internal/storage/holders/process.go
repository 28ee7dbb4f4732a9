package holders

import (
	"slices"
	"strconv"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/cgroup"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// process is a process, or one of its threads if the first has exited.
type process struct {
	procdir.Dir
	pid int
}

// openFile returns no inode before Linux 5.14.
func (p process) openFile(fd string) (mountID int, inode uint64) {
	info := p.Text("fdinfo/" + fd)
	mountID, _ = strconv.Atoi(procdir.Field(info, "mnt_id"))
	inode, _ = strconv.ParseUint(procdir.Field(info, "ino"), 10, 64)
	return mountID, inode
}

func (p process) identify(hold facts.Hold) (holder facts.Holder, alive bool) {
	cgroups := p.Text("cgroup")
	holder = facts.Holder{Hold: hold, Process: facts.Process{PID: p.pid, Name: quote.Clean(p.Text("comm"))}}
	holder.PodDirUID, holder.Unit = cgroup.Place(cgroups)
	return holder, cgroups != ""
}

func (s *search) inProcess(p process, ns *namespace) {
	// From Linux 5.14, fdinfo is open to a reader who may not list another user's fd.
	s.noteRefusal(sysfs.EachName(p.Path("fdinfo"), func(fd string) { s.inOpenFile(p, fd) }))
	if len(ns.table) > 0 {
		heldBy(p, facts.WorkingDirectory, s.heldThrough(ns.table, p.Link("cwd"))...)
		heldBy(p, facts.WorkingDirectory, s.heldThrough(ns.table, p.Link("root"))...)
	}
	if p.Text("comm") == "umount" {
		args := strings.Split(p.Text("cmdline"), "\x00")
		for _, t := range s.targets {
			if t.Path != "" && slices.Contains(args, t.Path) {
				heldBy(p, facts.Unmounting, t)
			}
		}
	}
}

func (s *search) inOpenFile(p process, fd string) {
	path := p.Link("fd/" + fd)
	if path != "" && path[0] != '/' {
		return // A socket, a pipe or the like.
	}
	mountID, inode := p.openFile(fd)
	heldBy(p, facts.OpenFile, s.byMountID[mountID]...)
	for _, t := range s.targets {
		if t.node.hasPath(path) || (inode == t.node.inode && slices.Contains(t.node.mountIDs, mountID)) {
			heldBy(p, facts.OpenFile, t)
		}
	}
}
