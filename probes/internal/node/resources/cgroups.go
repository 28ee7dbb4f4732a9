package resources

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/cgroup"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const (
	hostCgroupDir = "/sys/fs/cgroup"
	// maxMemoryCgroups follows from the 16 bits of a memory cgroup's ID.
	maxMemoryCgroups = 1<<16 - 1
)

func (h *host) cgroupLimits() []facts.Limit {
	unified, memory := h.cgroupDir, h.cgroupDir
	if readText(unified, "cgroup.stat") == "" { // This is cgroup v1, where a tree of v2 may be mounted as well.
		unified, memory = filepath.Join(unified, "unified"), filepath.Join(memory, "memory")
	}
	ids := facts.Limit{Kind: facts.CgroupLimit, Max: maxMemoryCgroups}
	if memory == unified {
		ids.Used = descendants(unified)
	} else {
		var hierarchy int
		_, row, _ := strings.Cut(readText(h.procDir, "cgroups"), "\nmemory\t")
		_, _ = fmt.Sscan(row, &hierarchy, &ids.Used) // Without the controller there is no such limit.
	}
	limits := []facts.Limit{ids}
	for _, group := range h.sharedGroups(unified) {
		dir := sysfs.Dir{Path: group}
		if most := dir.Number("cgroup.max.descendants"); dir.Err == nil {
			limits = append(limits, facts.Limit{Kind: facts.CgroupLimit, File: h.onHost(group, "cgroup.max.descendants"), Max: most, Used: descendants(group)})
		}
	}
	return reached(func(limit facts.Limit) facts.LimitUser {
		if limit.File == "" {
			return h.topOfCgroups(memory)
		}
		return h.topOfCgroups(h.groupOf(limit))
	}, limits...)
}

func descendants(group string) (count uint64) {
	_, _ = fmt.Sscanf(readText(group, "cgroup.stat"), "nr_descendants %d", &count) // The cgroup may be gone.
	return count
}

// topOfCgroups returns the cgroup that has the most children. All that is below a pod counts for the pod.
func (h *host) topOfCgroups(root string) facts.LimitUser {
	counts := map[string]uint64{}
	walkGroups(root, func(group string, children []string) bool {
		for parent := group; len(parent) > len(root); parent = filepath.Dir(parent) {
			if cgroup.PodOf(filepath.Base(parent)) != "" {
				group = parent
			}
		}
		if len(children) > 0 {
			counts[group] += uint64(len(children))
		}
		return true
	})
	group, used := largest(counts)
	if used == 0 {
		return facts.LimitUser{}
	}
	return facts.LimitUser{Used: used, PodDirUID: cgroup.PodOf(filepath.Base(group)), Path: quote.Clean(h.onHost(group))}
}

// walkGroups visits the cgroups from root down, breadth first, for at most maxWalk. It goes below one only if visit returns true.
func walkGroups(root string, visit func(group string, children []string) bool) {
	for queue, began := []string{root}, time.Now(); len(queue) > 0 && time.Since(began) < maxWalk; queue = queue[1:] {
		if children := subgroups(queue[0]); visit(queue[0], children) {
			queue = append(queue, children...)
		}
	}
}

func subgroups(group string) (children []string) {
	entries, _ := os.ReadDir(group) // Cgroups come and go.
	for _, entry := range entries {
		if entry.IsDir() {
			children = append(children, filepath.Join(group, entry.Name()))
		}
	}
	return children
}

// onHost gives the host's name for a cgroup, or for a file in it.
func (h *host) onHost(group string, file ...string) string {
	return filepath.Join(append([]string{hostCgroupDir, strings.TrimPrefix(group, h.cgroupDir)}, file...)...)
}

// groupOf gives the agent's name for the cgroup that has a limit.
func (h *host) groupOf(limit facts.Limit) string {
	return filepath.Join(h.cgroupDir, strings.TrimPrefix(filepath.Dir(limit.File), hostCgroupDir))
}

func readText(dir, name string) string { return procdir.Dir(dir).Text(name) }
