package sandboxes

import (
	"os"
	"regexp"
)

// The kubelet mounts a file from the pod's directory for each container's termination message.
var terminationMount = regexp.MustCompile(`/([0-9a-f-]{32,36})/containers/[^/ ]+/[0-9a-f]+ /dev/termination-log `)

// OwnPod gives the UID of the pod that this process runs in, or nothing. Its cgroup namespace may hide that, but its mounts do not.
func OwnPod() string {
	mounts, _ := os.ReadFile("/proc/self/mountinfo") // Without them, its pod counts as any other.
	return podOfMounts(string(mounts))
}

func podOfMounts(mountinfo string) string {
	if m := terminationMount.FindStringSubmatch(mountinfo); m != nil {
		return m[1]
	}
	return ""
}
