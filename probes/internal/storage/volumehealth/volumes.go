package volumehealth

import (
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// volume is a pod's mount of a block device or of a remote filesystem, or what is left of one.
type volume struct {
	facts.VolumeMount
	// pod is its user, as last seen. It is nil if that was never seen.
	pod *facts.Pod
	// podPresent says that the API still has the pod.
	podPresent bool
	// unmounted says that it has left the mount table.
	unmounted bool
	// hostPath says that it is a mount of the host's own, which is never called.
	hostPath bool
}

// callable is false unless the pod is known and is not stopping, since the kubelet may be about to unmount any other pod's volume.
func (v volume) callable() bool {
	return v.podPresent && !v.unmounted && !v.hostPath && v.GivesVolume() && v.pod.State != facts.PodLeaving && v.pod.State != facts.PodFinished
}

func (v volume) inline() bool {
	return v.pod != nil && v.pod.HasInlineVolume(v.Name)
}

// volumes are grouped by filesystem. Those that are in the mount table come first.
type volumes map[facts.DeviceNumber][]volume

func volumesOf(snapshot *facts.Snapshot, pods map[string]*facts.Pod) volumes {
	all := make(volumes, len(snapshot.Mounts.Filesystems))
	for _, mount := range snapshot.Mounts.Volumes {
		if mount.GivesVolume() && (mount.Kind == facts.Block || mount.FSType != "tmpfs") {
			pod := pods[mount.PodDirUID]
			all[mount.Device] = append(all[mount.Device], volume{VolumeMount: mount, pod: pod, podPresent: pod != nil})
		}
	}
	return all
}

// targets returns a mount to call for each volume of a filesystem. Pods that share a volume need only one.
func (all volumes) targets(device facts.DeviceNumber) []volume {
	var targets []volume
	for _, v := range all[device] {
		if v.callable() && !slices.ContainsFunc(targets, func(other volume) bool { return other.Name == v.Name }) {
			targets = append(targets, v)
		}
	}
	return targets
}

func (all volumes) mayCall(target volume) bool {
	return slices.ContainsFunc(all[target.Device], func(v volume) bool { return v.Path == target.Path && v.callable() })
}

// isCalled reports whether the agent checks a filesystem with calls of its own.
func (all volumes) isCalled(device facts.DeviceNumber) bool {
	return all[device][0].isCallableType() && slices.ContainsFunc(all[device], volume.callable)
}

func (all volumes) anyCalled() bool {
	for device := range all {
		if all.isCalled(device) {
			return true
		}
	}
	return false
}

var (
	// callableTypes wait for statfs in a way that SIGKILL ends.
	callableTypes = []string{"nfs", "nfs4", "ceph", "cifs", "smb3"}
	// uncallableTypes may not let a call be killed. 9p waits for the server to confirm it, and the others are outside the kernel's tree.
	uncallableTypes = []string{"9p", "lustre", "beegfs", "gpfs", "wekafs"}
)

func (v volume) isNFS() bool          { return strings.HasPrefix(v.FSType, "nfs") }
func (v volume) isCephFS() bool       { return v.FSType == "ceph" }
func (v volume) isCallableType() bool { return slices.Contains(callableTypes, v.FSType) }

// isRemote leaves out fuseblk, which is watched as a disk.
func (v volume) isRemote() bool {
	return v.Kind != facts.Block && v.Device.Major == 0 && (isFUSE(v.FSType) || v.isCallableType() || slices.Contains(uncallableTypes, v.FSType))
}

// withSharedSource cuts the source down to its server if the volumes of one NFS export have different paths.
func (v volume) withSharedSource(all []volume) volume {
	if v.isNFS() && slices.ContainsFunc(all, func(other volume) bool { return other.Source != v.Source }) {
		v.Source, _, _ = strings.Cut(v.Source, "/")
	}
	return v
}

func (v volume) server() string { return facts.Remote{Type: v.FSType, Source: v.Source}.Server() }
