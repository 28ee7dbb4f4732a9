package rbd

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// isOn goes by the source too, for a partition and for btrfs, whose numbers are not the device's.
func isOn(device facts.RBDDevice, number facts.DeviceNumber, source string) bool {
	rest, named := strings.CutPrefix(source, "/dev/"+device.Name)
	return slices.Contains(device.Stack(), number) || (named && (rest == "" || rest[0] == 'p'))
}

func (p *Probe) use(device, before facts.RBDDevice, snapshot *facts.Snapshot, now time.Time) facts.RBDUse {
	use := before.Use
	mounted := slices.ContainsFunc(snapshot.Mounts.Others, func(other facts.OtherMountPoint) bool { return isOn(device, other.Device, other.Source) })
	for _, mount := range snapshot.Mounts.Volumes {
		if mount.Kind == facts.SubPath || !isOn(device, mount.Device, mount.Source) {
			continue
		}
		mounted, use.ByKubelet = true, true
		use.Volume, use.PodDirUID = cmp.Or(mount.Name, use.Volume), cmp.Or(mount.PodDirUID, use.PodDirUID)
		use.Origin = max(use.Origin, originOf(mount, snapshot.Pods.Items))
	}
	if use.UnmountedSince = cmp.Or(use.UnmountedSince, now); mounted || !snapshot.Mounts.Health.Working {
		use.UnmountedSince = time.Time{}
	}
	if use.UnwrittenSince.IsZero() || device.Writes != before.Writes {
		use.UnwrittenSince = now
	}
	if use.IdleSince.IsZero() || device.Completed != before.Completed {
		use.IdleSince = now
	}
	use.Filesystem = !use.UnmountedSince.IsZero() && p.hasFilesystem(device.Name)
	return use
}

func originOf(mount facts.VolumeMount, pods []facts.Pod) facts.RBDOrigin {
	if mount.IsOfClaim() {
		return facts.FromClaim
	}
	switch i := slices.IndexFunc(pods, func(pod facts.Pod) bool { return pod.DirUID == mount.PodDirUID }); {
	case i < 0:
		return facts.OriginUnseen
	case slices.ContainsFunc(pods[i].Volumes, func(volume facts.Volume) bool { return volume.Name == mount.Name && volume.Claim == "" }):
		return facts.FromPodSpec
	default:
		return facts.FromClaim
	}
}

func (p *Probe) hasFilesystem(device string) bool {
	for _, name := range p.stack(device) {
		for _, fsType := range []string{"ext4", "xfs"} {
			if _, err := os.Stat(filepath.Join(p.sys, "fs", fsType, name)); err == nil {
				return true
			}
		}
	}
	return false
}
