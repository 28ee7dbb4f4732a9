package kubelet

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

const (
	talosCgroup = "/podruntime/kubelet"
	talosLog    = "/var/log/kubelet.log"
)

// findLog follows the kubelet's output to the journal or to a file.
func (f *Finder) findLog(c candidate, args []string, found *Kubelet) {
	writer := c.PID
	parent, parentName := f.parentOf(c.Proc)
	if found.Wrapped = parentName == "k0s"; found.Wrapped {
		writer = parent
	}
	groups := f.cgroupsOf(writer)
	found.Unit = unitOf(groups)
	stderr, _ := os.Readlink(f.path(writer, "fd/2"))
	piped := strings.HasPrefix(stderr, "pipe:")

	switch {
	case flagValue(args, "log-file") != "" && flagValue(args, "logtostderr") == "false": // Up to 1.25.
		found.LogFile = f.absolute(c.PID, flagValue(args, "log-file"))
	case slices.ContainsFunc(groups, func(g procfs.Cgroup) bool { return strings.HasSuffix(g.Path, talosCgroup) }) && found.Unit == "":
		found.LogFile = talosLog
	case piped && parentName == "rke2":
		// It opens the file at the kubelet's first line, and keeps it beside the kubeconfig unless told otherwise.
		found.LogFile = cmp.Or(f.openLog(parent, "kubelet"), filepath.Join(filepath.Dir(found.Kubeconfig), "logs/kubelet.log"))
	case piped && c.program == k3s && strings.HasPrefix(parentName, "k3s"):
		found.LogFile = f.openLog(parent, "")
	case filepath.IsAbs(stderr) && !strings.HasPrefix(stderr, "/dev/") && !strings.HasPrefix(stderr, "/run/"):
		// In /run it would be a container runtime's named pipe.
		found.LogFile = strings.TrimSuffix(stderr, " (deleted)")
	default:
		found.LogsToUnit = found.Unit != "" && found.Unit == cmp.Or(f.overrides.Unit, found.Unit) && strings.HasPrefix(stderr, "socket:")
	}
}

func (f *Finder) parentOf(process procfs.Proc) (pid int, name string) {
	stat, err := process.Stat()
	if err != nil {
		return 0, ""
	}
	if parent, err := f.proc.Proc(stat.PPID); err == nil {
		name, _ = parent.Comm() // It may have just ended.
	}
	return stat.PPID, name
}

// unitOf prefers systemd's own hierarchy, as journald does, since --kubelet-cgroups can move the kubelet in the others.
func unitOf(groups []procfs.Cgroup) string {
	var unit string
	for _, group := range groups {
		for part := range strings.SplitSeq(group.Path, "/") {
			if strings.HasSuffix(part, ".service") && (unit == "" || group.HierarchyID == 0 || slices.Contains(group.Controllers, "name=systemd")) {
				unit = part
			}
		}
	}
	return unit
}

// openLog gives the first file named *WORD*.log that a process has open.
func (f *Finder) openLog(pid int, word string) string {
	for _, file := range f.openFiles(pid) {
		if filepath.Ext(file) == ".log" && strings.Contains(filepath.Base(file), word) {
			return file
		}
	}
	return ""
}

func (f *Finder) absolute(pid int, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	cwd, _ := os.Readlink(f.path(pid, "cwd")) // A service's is /.
	return filepath.Join("/", cwd, path)
}
