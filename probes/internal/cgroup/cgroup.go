// Package cgroup tells from a process's cgroups where it runs.
package cgroup

import (
	"regexp"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// The systemd driver writes a UID with underscores. A static pod's has no separators.
var podCgroup = regexp.MustCompile(`(?:^|-)pod([0-9a-f_-]{32,36})(?:$|\.slice)`)

// PodOf gives the UID in the name of a pod's cgroup, or of a container's that is named after the pod's. It is empty for any other.
func PodOf(name string) string {
	if m := podCgroup.FindStringSubmatch(name); m != nil {
		return strings.ReplaceAll(m[1], "_", "-")
	}
	return ""
}

// Place reads /proc/PID/cgroup. In v1 a container may be in its runtime's unit too, so a pod counts first.
func Place(cgroups string) (podUID, unit string) {
	for line := range strings.Lines(cgroups) {
		var innermost string
		for _, name := range slices.Backward(strings.Split(strings.TrimSpace(line), "/")) {
			if uid := PodOf(name); uid != "" {
				return uid, ""
			}
			if innermost == "" && (strings.HasSuffix(name, ".service") || strings.HasSuffix(name, ".scope")) {
				innermost = quote.Clean(name)
				unit = innermost
			}
			if strings.HasSuffix(name, ".service") {
				break
			}
		}
	}
	return "", unit
}
