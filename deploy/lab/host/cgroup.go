package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"
)

const cgroupRoot = "/sys/fs/cgroup"

// hierarchy is one mounted cgroup tree. Each host gets a cgroup of its own in
// each, and sees it as the root, so that its kubelet cannot touch the machine's.
type hierarchy struct {
	mountpoint, fsType, options string
	// parent is the directory in which the hosts' cgroups are made.
	parent string
}

// tracksUnits reports whether journald may read a process's unit from this tree.
func (h hierarchy) tracksUnits() bool {
	return h.fsType == "cgroup2" || strings.Contains(h.options, "name=systemd")
}

func (h hierarchy) isUnified() bool { return h.mountpoint == cgroupRoot }

func findHierarchies() ([]hierarchy, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(cgroupRoot))
	if err != nil {
		return nil, err
	}
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	groups, err := self.Cgroups()
	if err != nil {
		return nil, err
	}
	var hierarchies []hierarchy
	for _, mount := range mounts {
		if mount.FSType != "cgroup" && mount.FSType != "cgroup2" {
			continue
		}
		options := slices.DeleteFunc(strings.Split(mount.VFSOptions, ","), func(o string) bool { return strings.HasPrefix(o, "release_agent=") })
		h := hierarchy{mountpoint: mount.Mountpoint, fsType: mount.FSType, options: strings.Join(options, ","), parent: mount.Mountpoint}
		// In v1 the lab stays under the caller's limits. In v2 a cgroup with processes cannot pass controllers on.
		for _, group := range groups {
			if len(group.Controllers) > 0 && slices.Contains(options, group.Controllers[0]) {
				h.parent = filepath.Join(mount.Mountpoint, strings.TrimPrefix(group.Path, mount.Root))
			}
		}
		hierarchies = append(hierarchies, h)
	}
	if len(hierarchies) == 0 {
		return nil, errors.New("no cgroups are mounted under " + cgroupRoot)
	}
	return hierarchies, nil
}

// create makes a cgroup that a process can join.
func (h hierarchy) create(group string) error {
	if h.isUnified() {
		if err := os.WriteFile(filepath.Join(h.parent, "cgroup.subtree_control"), []byte("+cpu +cpuset +memory +pids"), 0); err != nil {
			return fmt.Errorf("cannot enable the cgroup controllers that a kubelet needs; the lab needs a machine, not a container: %w", err)
		}
	}
	if err := os.Mkdir(group, 0o755); err != nil {
		return err
	}
	if !slices.Contains(strings.Split(h.options, ","), "cpuset") {
		return nil
	}
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} { // A v1 cpuset starts out empty.
		value, err := os.ReadFile(filepath.Join(h.parent, name))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(group, name), value, 0); err != nil {
			return err
		}
	}
	return nil
}

// weigh multiplies a cgroup's share of a busy CPU. It does nothing in a tree without the cpu controller.
func (h hierarchy) weigh(group string, times int) error {
	switch {
	case h.isUnified():
		return os.WriteFile(filepath.Join(group, "cpu.weight"), []byte(strconv.Itoa(100*times)), 0)
	case slices.Contains(strings.Split(h.options, ","), "cpu"):
		return os.WriteFile(filepath.Join(group, "cpu.shares"), []byte(strconv.Itoa(1024*times)), 0)
	}
	return nil
}

// joinScript moves the shell that runs it, inside a host, to a systemd unit's cgroups.
func joinScript(hierarchies []hierarchy, unit string) string {
	var script strings.Builder
	for _, h := range hierarchies {
		group := h.mountpoint
		if h.tracksUnits() {
			group = filepath.Join(group, unit)
			fmt.Fprintf(&script, "[ -d %q ] || mkdir -p %[1]q\n", group)
		}
		fmt.Fprintf(&script, "echo 0 >%q/cgroup.procs\n", group)
	}
	return script.String()
}

// remountScript replaces the machine's cgroup mounts with those of the shell's cgroup namespace.
func remountScript(hierarchies []hierarchy) string {
	script := "umount --recursive " + cgroupRoot + "\n"
	if !hierarchies[0].isUnified() {
		script += "mount -t tmpfs tmpfs " + cgroupRoot + "\n"
	}
	for _, h := range hierarchies {
		script += fmt.Sprintf("mkdir -p %q; mount -t %s -o %q cgroup %[1]q\n", h.mountpoint, h.fsType, h.options)
	}
	return script
}
