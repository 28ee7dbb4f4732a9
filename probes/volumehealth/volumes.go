package volumehealth

import (
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// volume is a pod's mount of a block device, or of a remote filesystem.
type volume struct {
	facts.VolumeMount
	// callable is false unless the pod is known and staying: the kubelet may be about to unmount any other.
	callable bool
	inline   bool
}

// volumes are grouped by filesystem.
type volumes map[facts.DeviceNumber][]volume

func volumesOf(snapshot *facts.Snapshot) volumes {
	pods, all := snapshot.Pods.ByDirUID(), make(volumes, len(snapshot.Mounts.Filesystems))
	for _, mount := range snapshot.Mounts.Volumes {
		if !mount.GivesVolume() || (mount.Kind != facts.Block && mount.FSType == "tmpfs") {
			continue
		}
		v := volume{VolumeMount: mount}
		if pod := pods[mount.PodDirUID]; pod != nil {
			v.callable = pod.Stage != facts.PodLeaving && pod.Stage != facts.PodFinished
			v.inline = slices.ContainsFunc(pod.Volumes, func(spec facts.Volume) bool { return spec.Name == mount.Name && spec.Claim == "" })
		}
		all[mount.Device] = append(all[mount.Device], v)
	}
	return all
}

// targets returns a mount to call for each volume of a filesystem. Pods that share a volume need only one.
func (all volumes) targets(device facts.DeviceNumber) []volume {
	var targets []volume
	for _, v := range all[device] {
		if v.callable && !slices.ContainsFunc(targets, func(other volume) bool { return other.Name == v.Name }) {
			targets = append(targets, v)
		}
	}
	return targets
}

func (all volumes) mayCall(target volume) bool {
	return slices.ContainsFunc(all[target.Device], func(v volume) bool { return v.Path == target.Path && v.callable })
}

var networkTypes = []string{"nfs", "nfs4", "ceph", "cifs", "smb3", "9p", "virtiofs", "lustre", "beegfs", "gpfs", "wekafs"}

func (v volume) isFUSE() bool { return v.FSType == "fuse" || strings.HasPrefix(v.FSType, "fuse.") }
func (v volume) isNFS() bool  { return v.FSType == "nfs" || v.FSType == "nfs4" }

func (v volume) isRemote() bool {
	return v.Kind == facts.Published && (v.isFUSE() || slices.Contains(networkTypes, v.FSType))
}

func (v volume) server() string { return facts.Remote{Type: v.FSType, Source: v.Source}.Server() }
