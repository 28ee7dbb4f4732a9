package resources

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/cgroup"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// maxMembers is how many of a cgroup's processes are compared to find the busiest.
const maxMembers = 2000

func (h *host) pidLimits() ([]facts.Limit, error) {
	var threads uint64
	var load string
	var running int
	_, loadErr := fmt.Sscanf(sysfs.Text(h.procDir, "loadavg"), "%s %s %s %d/%d", &load, &load, &load, &running, &threads)
	pids, pidsErr := h.sysctl(facts.PIDLimit, "kernel.pid_max", threads)
	tasks, tasksErr := h.sysctl(facts.PIDLimit, "kernel.threads-max", threads)
	if err := errors.Join(loadErr, pidsErr, tasksErr); err != nil {
		return nil, err
	}
	if tasks.Max < pids.Max {
		pids = tasks
	}

	root := h.cgroupDir
	if len(subgroups(filepath.Join(root, "pids"))) > 0 { // This is cgroup v1.
		root = filepath.Join(root, "pids")
	}
	limits := []facts.Limit{pids}
	for _, group := range h.sharedGroups(root) {
		// The limit is "max" if there is none, which is no number.
		dir := sysfs.Dir{Path: group}
		limit := facts.Limit{Kind: facts.PIDLimit, File: h.onHost(group, "pids.max"), Max: dir.Number("pids.max"), Used: dir.Number("pids.current")}
		if dir.Err == nil {
			limits = append(limits, limit)
		}
	}
	return reached(func(limit facts.Limit) facts.LimitUser {
		if limit.File == "" {
			return h.topOfPIDs(root)
		}
		return h.topOfPIDs(h.groupOf(limit))
	}, limits...), nil
}

// topOfPIDs goes by the cgroups' own counters, which cost the same however many processes there are, and which count zombies too.
func (h *host) topOfPIDs(root string) facts.LimitUser {
	counts := map[string]uint64{}
	walkGroups(root, func(group string, children []string) bool {
		name := filepath.Base(group)
		if len(children) > 0 && cgroup.PodOf(name) == "" && !strings.HasSuffix(name, ".service") && !strings.HasSuffix(name, ".scope") {
			return true
		}
		counts[group] = (&sysfs.Dir{Path: group}).Number("pids.current")
		return false
	})
	group, used := largest(counts)
	if used == 0 {
		return facts.LimitUser{}
	}
	user := facts.LimitUser{Used: used, Process: h.busiestIn(group)}
	if user.PodDirUID, user.Unit = cgroup.Place(group); user.PodDirUID == "" && user.Unit == "" {
		user.Path = quote.Clean(h.onHost(group))
	}
	return user
}

// busiestIn returns the process with the most threads and children. A cgroup does not list zombies, but their parent does.
func (h *host) busiestIn(root string) facts.Process {
	counts := map[int]uint64{}
	walkGroups(root, func(group string, _ []string) bool {
		for field := range strings.FieldsSeq(readText(group, "cgroup.procs")) {
			if pid, err := strconv.Atoi(field); err == nil && len(counts) < maxMembers {
				member := h.process(pid)
				threads, _ := strconv.Atoi(procdir.Field(member.Text("status"), "Threads")) // It may have just ended.
				counts[pid] = uint64(threads + len(strings.Fields(member.Text("task/"+field+"/children"))))
			}
		}
		return len(counts) < maxMembers
	})
	return h.topProcess(counts).Process
}

// sharedGroups returns the cgroups below root whose limits bind the kubelet, the runtime or many pods, with each before its children.
func (h *host) sharedGroups(root string) []string {
	groups := []string{root, filepath.Join(root, "system.slice")}
	for _, daemon := range h.daemons() {
		for line := range strings.Lines(daemon.Text("cgroup")) {
			// From the agent's cgroup namespace the path begins with "/..", up to the root that the two share.
			fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
			for path := filepath.Clean("/" + fields[len(fields)-1]); path != "/"; path = filepath.Dir(path) {
				groups = append(groups, filepath.Join(root, path))
			}
		}
	}
	// The pods' parent is one level down if the kubelet has a --cgroup-root.
	for _, pattern := range []string{"*kubepods*", "*/*kubepods*", "*kubepods*/b*", "*/*kubepods*/b*", "*/*kubepods*/*kubepods-b*"} {
		matches, _ := filepath.Glob(filepath.Join(root, pattern)) // It fails only for a bad pattern.
		groups = append(groups, matches...)
	}
	slices.Sort(groups)
	return slices.DeleteFunc(slices.Compact(groups), func(group string) bool {
		pod, _ := cgroup.Place(strings.TrimPrefix(group, root))
		return pod != ""
	})
}
