package sandboxes

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/internal/cgroup"
)

// maxDepth leaves room for a kubelet with a --cgroup-root.
const maxDepth = 6

// tree is one cgroup hierarchy of the host. Unlike /proc/PID/cgroup, its paths
// do not depend on the reader's cgroup namespace.
type tree struct {
	root    string
	unified bool
}

// findTree returns the unified hierarchy or, under v1, that of the memory controller, which every kubelet uses.
func findTree(mount string) (tree, error) {
	var err error
	for _, root := range []string{mount, filepath.Join(mount, "memory")} {
		if _, err = os.Stat(filepath.Join(root, "cgroup.procs")); err == nil {
			return tree{root: root, unified: root == mount}, nil
		}
	}
	return tree{}, fmt.Errorf("cannot read the host's cgroups; the agent needs the host's /sys, with the mounts below it, under --host-root: %w", err)
}

// groups are the cgroups of one pod, as paths in the tree.
type groups struct {
	pod        string
	containers []string
	// strays are those of containers that are outside pod.
	strays []string
}

// podGroups finds the cgroups of the wanted pods, by UID.
func (t tree) podGroups(wanted func(uid string) bool) (map[string]groups, error) {
	found := map[string]groups{}
	var walk func(dir string, depth int) error
	walk = func(dir string, depth int) error {
		children, err := t.children(dir)
		for _, path := range children {
			name := filepath.Base(path)
			uid := cgroup.PodOf(name)
			if uid == "" && depth < maxDepth {
				_ = walk(path, depth+1) // Cgroups come and go.
			}
			if uid == "" || !wanted(uid) {
				continue
			}
			g := found[uid]
			// The runtime builds SLICE:PREFIX:ID for systemd. The cgroupfs driver takes that for a directory's name.
			if strings.Contains(name, ".slice:") {
				g.containers, g.strays = append(g.containers, path), append(g.strays, path)
			} else {
				inside, _ := t.children(path)
				g.pod, g.containers = path, append(g.containers, inside...)
			}
			found[uid] = g
		}
		return err
	}
	if err := walk("/", 1); err != nil {
		return nil, fmt.Errorf("cannot read the host's cgroups: %w", err)
	}
	return found, nil
}

func (t tree) children(dir string) ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(t.root, dir))
	var paths []string
	for _, entry := range entries {
		if entry.IsDir() {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}

// members returns the processes of the containers, less CRI-O's monitors.
func (t tree) members(containers []string) []int {
	var pids []int
	for _, container := range containers {
		if strings.Contains(filepath.Base(container), "conmon") {
			continue
		}
		// crun puts the processes one level down.
		for _, field := range append(t.words(container, "cgroup.procs"), t.words(container, "container/cgroup.procs")...) {
			if pid, err := strconv.Atoi(field); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// firstMembers gives one process of each container, however many it has. A sandbox has only one.
func (t tree) firstMembers(containers []string) []int {
	var pids []int
	for _, container := range containers {
		members := t.members([]string{container})
		pids = append(pids, members[:min(1, len(members))]...)
	}
	return pids
}

// lostControllers repeats a check of the kubelet's. The kubelet kills a pod that fails it, and logs nothing.
func (t tree) lostControllers(pod string) []string {
	has, err := os.ReadFile(filepath.Join(t.root, pod, "cgroup.controllers"))
	if pod == "" || err != nil {
		return nil
	}
	var lost []string
	for _, controller := range t.words("/", "cgroup.controllers") {
		if slices.Contains([]string{"cpu", "cpuset", "memory", "hugetlb", "pids"}, controller) && !slices.Contains(strings.Fields(string(has)), controller) {
			lost = append(lost, controller)
		}
	}
	return lost
}

func (t tree) words(dir, file string) []string {
	content, _ := os.ReadFile(filepath.Join(t.root, dir, file)) // The cgroup may be gone.
	return strings.Fields(string(content))
}
