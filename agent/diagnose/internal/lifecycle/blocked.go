package lifecycle

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var forceDeleteStuck = rule.Step{
	ID: "force-delete", Risk: rule.RiskDataLoss, Stopping: true,
	Text: "Deleting the pod by force only removes it from the API. Its processes stay, and can write to its volumes while its successor runs.",
}

// blockage is a blocked process of a pod's, or of the runtime's for that pod.
type blockage struct {
	facts.BlockedProcess
	pod *facts.Pod
	// mounts are the pod's volumes, less those that the kubelet makes itself.
	mounts []facts.VolumeMount
}

func blockageOf(v *rule.View, process facts.BlockedProcess) (blockage, bool) {
	b := blockage{BlockedProcess: process, pod: v.PodByDirUID[process.PodDirUID]}
	for _, mount := range v.Mounts.Volumes {
		if mount.PodDirUID == process.PodDirUID && mount.GivesVolume() && !facts.IsKubeletsOwn(mount.Plugin) {
			b.mounts = append(b.mounts, mount)
		}
	}
	return b, b.pod != nil
}

// volume returns the pod's volume that the process is known to wait on.
func (b blockage) volume() (facts.VolumeMount, bool) {
	i := slices.IndexFunc(b.mounts, func(m facts.VolumeMount) bool { return b.Mount.Path != "" && m.Device == b.Mount.Device })
	if i < 0 {
		return facts.VolumeMount{}, false
	}
	return b.mounts[i], true
}

// mayBeTenants reports whether the pod's own spec, image or program can have caused the wait.
func (b blockage) mayBeTenants() bool {
	isInline := func(m facts.VolumeMount) bool { return b.pod.HasInlineVolume(m.Name) }
	if volume, known := b.volume(); known {
		return isInline(volume)
	}
	// A pod can serve FUSE to itself, and can have a FIFO where runc expects a file.
	onFUSE := strings.HasPrefix(b.Mount.Type, "fuse") || strings.Contains(b.Function, "fuse") || b.Function == "request_wait_answer"
	return (b.InContainer && (b.State != "D" || onFUSE)) || (b.State == "D" && b.Mount.Path == "" && slices.ContainsFunc(b.mounts, isInline))
}

// isFrozen reports whether the process sleeps where a write waits for a frozen filesystem.
func (b blockage) isFrozen() bool {
	return b.Function == "__sb_start_write" || (b.Function == "percpu_rwsem_wait" && b.Mount.Path != "")
}

// subject is shared by the pods that wait on one filesystem.
func (b blockage) subject() string {
	switch {
	case b.mayBeTenants():
		return b.pod.UID + "/own"
	case b.Mount.Path != "":
		return "device " + b.Mount.Device.String()
	default:
		return b.pod.UID
	}
}

// describeWait completes "The process ...".
func (b blockage) describeWait() string {
	switch b.State {
	case "T":
		return "is stopped by a signal (state T)"
	case "t":
		return "is stopped by a debugger (state t)"
	}
	text := "waits in state " + b.State
	if b.Function != "" && !b.isFrozen() {
		text += " (" + b.Function + ")"
	}
	volume, onVolume := b.volume()
	switch {
	case onVolume:
		text += fmt.Sprintf(" on %q, in volume %s (%s from %s)", b.File, volume.Name, b.Mount.Type, b.Mount.Source)
	case b.Mount.Path != "":
		text += fmt.Sprintf(" on %q, in the mount %q (%s from %s)", b.File, b.Mount.Path, b.Mount.Type, b.Mount.Source)
	case b.State == "D" && len(b.mounts) > 0:
		var names []string
		for _, mount := range b.mounts {
			names = append(names, mount.Name)
		}
		text += ", perhaps on volume " + rule.List(rule.SortedSet(names))
	}
	if b.isFrozen() {
		text += ", which is frozen"
	}
	return text
}

// next gives the step that may end the wait, and its command.
func (b blockage) next() (next, command string) {
	pid := strconv.Itoa(b.PID)
	volume, onVolume := b.volume()
	switch {
	case b.State == "T":
		command = rule.Shell("kill", "-CONT", pid)
		return "on the node, let it go on (" + command + "), and find out what stopped it.", command
	case b.State == "t":
		command = rule.Shell("grep", "TracerPid", "/proc/"+pid+"/status")
		return "on the node, find its debugger (" + command + "), and end that.", command
	case b.isFrozen() && onVolume:
		command = rule.Shell("fsfreeze", "--unfreeze", volume.Path)
		return "once no snapshot is being taken, thaw it on the node (" + command + ").", command
	case b.isFrozen():
		return "once no snapshot is being taken, thaw that filesystem on the node with fsfreeze --unfreeze.", ""
	}
	command = "cat /proc/" + pid + "/task/*/stack"
	if b.Mount.Path != "" && b.State == "D" {
		return "make that storage answer; the kernel stack has more (" + command + ").", command
	}
	return "on the node, read its kernel stack (" + command + ") to see what it waits for.", command
}

// mayHangOnVolume reports whether MountHung suspects one of the pod's volumes. Such a finding hides nothing by itself.
func mayHangOnVolume(v *rule.View, pod *facts.Pod) bool {
	return slices.ContainsFunc(v.Earlier, func(f rule.Finding) bool {
		_, listed := f.Pod(pod.UID)
		return listed && f.Reason == "MountHung"
	})
}
