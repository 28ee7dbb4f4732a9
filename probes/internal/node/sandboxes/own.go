package sandboxes

import (
	"regexp"

	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
)

// The kubelet mounts a file from the pod's directory for each container's termination message.
var terminationMount = regexp.MustCompile(`/([0-9a-f-]{32,36})/containers/[^/ ]+/[0-9a-f]+ /dev/termination-log `)

// ownPod returns the UID of the pod that this process runs in, or "". A cgroup namespace may hide the pod, but the mounts do not.
func ownPod() string {
	return podOfMounts(procdir.Dir("/proc/self").Text("mountinfo"))
}

func podOfMounts(mountinfo string) string {
	if m := terminationMount.FindStringSubmatch(mountinfo); m != nil {
		return m[1]
	}
	return ""
}
