package threads

import (
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/internal/cgroup"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// runtimeNames are in order of precedence. Docker runs a containerd, but pulls by itself.
var runtimeNames = []string{"dockerd", "crio", "containerd"}

// Runtimes returns the container runtimes' processes. It leaves out other users', and those that run in a pod unless the whole node does.
func Runtimes(procDir string) (found []procdir.Dir) {
	podOf := func(process procdir.Dir) string {
		uid, _ := cgroup.Place(process.Text("cgroup"))
		return uid
	}
	byName, node := map[string][]procdir.Dir{}, podOf(procdir.Dir(procDir+"/1"))
	for _, process := range Processes(procDir) {
		if name := sysfs.Text(string(process), "comm"); slices.Contains(runtimeNames, name) && IsRoots(process) && podOf(process) == node {
			byName[name] = append(byName[name], process)
		}
	}
	for _, name := range runtimeNames {
		found = append(found, byName[name]...)
	}
	return found
}

// IsRoots reports whether a process's effective user is root.
func IsRoots(process procdir.Dir) bool {
	uids := strings.Fields(procdir.Field(sysfs.Text(string(process), "status"), "Uid"))
	return len(uids) > 1 && uids[1] == "0"
}
