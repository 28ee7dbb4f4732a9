package resources

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/internal/threads"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// eachDescriptor calls do with the number and the target of a process's descriptors, until the deadline. It touches none of the files.
func (p process) eachDescriptor(deadline time.Time, do func(fd, target string)) {
	_ = sysfs.EachName(p.Path("fd"), func(fd string) { // The process may have ended.
		if time.Now().Before(deadline) {
			do(fd, p.Link("fd/"+fd))
		}
	})
}

func (p process) countDescriptors() (count uint64) {
	_ = sysfs.EachName(p.Path("fd"), func(string) { count++ }) // The process may have ended.
	return count
}

func (h *host) descriptorLimits() ([]facts.Limit, error) {
	var limits []facts.Limit
	for _, daemon := range h.daemons() {
		limit := facts.Limit{Kind: facts.DescriptorLimit, Process: daemon.name(), Used: daemon.countDescriptors()}
		_, row, _ := strings.Cut(daemon.Text("limits"), "Max open files")
		if _, err := fmt.Sscan(row, &limit.Max); err == nil {
			limits = append(limits, limit)
		}
	}
	files := facts.Limit{Kind: facts.DescriptorLimit, Sysctl: "fs.file-max"}
	var unused uint64
	if _, err := fmt.Sscan(sysfs.Text(h.procDir, "sys/fs/file-nr"), &files.Used, &unused, &files.Max); err != nil {
		return nil, fmt.Errorf("fs.file-nr: %w", err)
	}
	return reached(h.topOfDescriptors, append(limits, files)...), nil
}

func (h *host) topOfDescriptors(limit facts.Limit) facts.LimitUser {
	if limit.Sysctl != "" {
		counts := map[int]uint64{}
		for p := range h.processes {
			counts[p.pid] = p.countDescriptors()
		}
		return h.topProcess(counts)
	}
	counts := map[string]uint64{}
	h.process(limit.Process.PID).eachDescriptor(time.Now().Add(maxScan), func(_, target string) {
		if filepath.IsAbs(target) {
			counts[topDirs(filepath.Dir(target))]++
		} else if kind, _, ok := strings.Cut(target, ":"); ok {
			counts[kind]++
		}
	})
	path, used := largest(counts)
	return facts.LimitUser{Used: used, Path: quote.Clean(path)}
}

// topDirs cuts a path to three directories, which is as deep as a program's own directory usually lies.
func topDirs(path string) string {
	parts := strings.SplitN(path, "/", 5)
	return strings.Join(parts[:min(4, len(parts))], "/")
}

// countInotify counts what root uses. The kubelet, the runtime and every container that runs as root share that user's limits.
func (h *host) countInotify() (instances, watches facts.Limit) {
	instances.Kind, watches.Kind = facts.InotifyInstanceLimit, facts.InotifyWatchLimit
	instancesOf, watchesOf, deadline := map[int]uint64{}, map[int]uint64{}, time.Now().Add(maxScan)
	for p := range h.processes {
		if !threads.IsRoots(p.Dir) {
			continue
		}
		p.eachDescriptor(deadline, func(fd, target string) {
			if target == inotifyTarget && !h.isInherited(p, fd) {
				count := countLines(p.Path("fdinfo/"+fd), "inotify ")
				instances.Used, watches.Used = instances.Used+1, watches.Used+count
				instancesOf[p.pid], watchesOf[p.pid] = instancesOf[p.pid]+1, watchesOf[p.pid]+count
			}
		})
	}
	instances.Top, watches.Top = h.topProcess(instancesOf), h.topProcess(watchesOf)
	return instances, watches
}

const inotifyTarget = "anon_inode:inotify"

// isInherited reports whether a forked process shares an inotify instance with its parent, for which the kernel counts it once.
func (h *host) isInherited(p process, fd string) bool {
	ppid, _ := strconv.Atoi(procdir.Field(p.Text("status"), "PPid")) // No process has the pid 0.
	parent := h.process(ppid)
	return parent.Link("fd/"+fd) == inotifyTarget && firstWatch(parent, fd) == firstWatch(p, fd)
}

// firstWatch reads only the start of fdinfo, which can have a million lines.
func firstWatch(p process, fd string) string {
	file, err := os.Open(p.Path("fdinfo/" + fd))
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "inotify ") {
			return lines.Text()
		}
	}
	return ""
}

// inotifyLimit completes a count with the lower of the machine's limit and that of a user namespace. They are one on most nodes.
func (h *host) inotifyLimit(count facts.Limit, what string) ([]facts.Limit, error) {
	limit, err := h.sysctl(count.Kind, "fs.inotify.max_user_"+what, count.Used)
	if err != nil {
		return nil, err
	}
	if own, err := h.sysctl(count.Kind, "user.max_inotify_"+what, count.Used); err == nil && own.Max < limit.Max {
		limit = own
	}
	return reached(func(facts.Limit) facts.LimitUser { return count.Top }, limit), nil
}

// countLines reads a file of any size in bounded memory.
func countLines(path, prefix string) (count uint64) {
	file, err := os.Open(path)
	if err != nil {
		return 0
	}
	defer func() { _ = file.Close() }()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		if bytes.HasPrefix(lines.Bytes(), []byte(prefix)) {
			count++
		}
	}
	return count
}
