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

// cniCallerNames adds the programs that embed containerd or dockershim.
var cniCallerNames = append([]string{"k3s-server", "k3s-agent", "cri-dockerd", "kubelet", "hyperkube"}, runtimeNames...)

// CallsCNI reports whether a process is one of those that run the node's CNI plugins.
func CallsCNI(procDir string, process procdir.Dir) bool {
	return slices.Contains(cniCallerNames, sysfs.Text(string(process), "comm")) && isNodes(procDir, process)
}

// isNodes is false of other users' processes, and of those that run in a pod unless the whole node does. They can take any name.
func isNodes(procDir string, process procdir.Dir) bool {
	pod, _ := cgroup.Place(process.Text("cgroup"))
	node, _ := cgroup.Place(procdir.Dir(procDir + "/1").Text("cgroup"))
	return pod == node && IsRoots(process)
}

// Runtimes returns the processes of the node's container runtimes.
func Runtimes(procDir string) (found []procdir.Dir) {
	byName := map[string][]procdir.Dir{}
	for _, process := range Processes(procDir) {
		if name := sysfs.Text(string(process), "comm"); slices.Contains(runtimeNames, name) && isNodes(procDir, process) {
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
