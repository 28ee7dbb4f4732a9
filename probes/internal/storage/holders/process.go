package holders

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/cgroup"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// process is a directory in /proc. What cannot be read of it is empty, as it may exit at any time.
type process struct {
	dir string
	pid int
}

func (p process) link(name string) string {
	target, _ := os.Readlink(filepath.Join(p.dir, name))
	return target
}

func (p process) text(name string) string {
	content, _ := os.ReadFile(filepath.Join(p.dir, name))
	return strings.TrimSuffix(string(content), "\n")
}

func (p process) mounts() (mountTable, error) {
	file, err := os.Open(filepath.Join(p.dir, "mountinfo"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return mountinfo.GetMountsFromReader(file, nil)
}

// openFile gives no inode before Linux 5.14.
func (p process) openFile(fd string) (mountID int, inode uint64) {
	for line := range strings.Lines(p.text("fdinfo/" + fd)) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), ":\t"); key {
		case "mnt_id":
			mountID, _ = strconv.Atoi(value)
		case "ino":
			inode, _ = strconv.ParseUint(value, 10, 64)
		}
	}
	return mountID, inode
}

func (p process) identify(hold facts.Hold) (holder facts.Holder, alive bool) {
	cgroups := p.text("cgroup")
	holder = facts.Holder{Hold: hold, Process: facts.Process{PID: p.pid, Name: quote.Clean(p.text("comm"))}}
	holder.PodDirUID, holder.Unit = cgroup.Place(cgroups)
	return holder, cgroups != ""
}

func (s *search) inProcess(p process, ns *namespace) {
	// From Linux 5.14, fdinfo is open to a reader who may not list another user's fd.
	s.note(eachName(filepath.Join(p.dir, "fdinfo"), func(fd string) { s.inOpenFile(p, fd) }))
	if len(ns.table) > 0 {
		heldBy(p, facts.WorkingDirectory, s.heldThrough(ns.table, p.link("cwd"))...)
		heldBy(p, facts.WorkingDirectory, s.heldThrough(ns.table, p.link("root"))...)
	}
	if p.text("comm") == "umount" {
		args := strings.Split(p.text("cmdline"), "\x00")
		for _, q := range s.quarries {
			if q.Path != "" && slices.Contains(args, q.Path) {
				heldBy(p, facts.Unmounting, q)
			}
		}
	}
}

func (s *search) inOpenFile(p process, fd string) {
	path := p.link("fd/" + fd)
	if path != "" && path[0] != '/' {
		return // A socket, a pipe or the like.
	}
	mountID, inode := p.openFile(fd)
	heldBy(p, facts.OpenFile, s.byMountID[mountID]...)
	for _, q := range s.quarries {
		if q.node.hasPath(path) || (inode == q.node.inode && slices.Contains(q.node.mountIDs, mountID)) {
			heldBy(p, facts.OpenFile, q)
		}
	}
}
