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

// mounted is where one device is in the mount table.
type mounted struct {
	volumes []facts.VolumeMount
	// elsewhere says that it has a mount that is not the kubelet's.
	elsewhere bool
}

// mountsOf returns one element for each device, in the same order.
func mountsOf(devices []facts.RBDDevice, table facts.Mounts) []mounted {
	if len(devices) == 0 {
		return nil
	}
	result := make([]mounted, len(devices))
	byNumber, byID := map[facts.DeviceNumber]*mounted{}, map[string]*mounted{}
	for i, device := range devices {
		byID[strings.TrimPrefix(device.Name, "rbd")] = &result[i]
		for _, number := range device.Stack() {
			byNumber[number] = &result[i]
		}
	}
	find := func(number facts.DeviceNumber, source string) *mounted {
		// The numbers of a partition, and of btrfs, are not the device's.
		if rest, ok := strings.CutPrefix(source, "/dev/rbd"); ok {
			id, _, _ := strings.Cut(rest, "p")
			return cmp.Or(byNumber[number], byID[id])
		}
		return byNumber[number]
	}
	for _, mount := range table.Volumes {
		if m := find(mount.Device, mount.Source); m != nil {
			m.volumes = append(m.volumes, mount)
		}
	}
	for _, mount := range table.Others {
		if m := find(mount.Device, mount.Source); m != nil {
			m.elsewhere = true
		}
	}
	return result
}

func (p *Probe) use(device, before facts.RBDDevice, mounts mounted, snapshot *facts.Snapshot, now time.Time) facts.RBDUse {
	use := usedBy(before.Use, mounts.volumes, snapshot.Pods.Items)
	if use.UnmountedSince = cmp.Or(use.UnmountedSince, now); len(mounts.volumes) > 0 || mounts.elsewhere || !snapshot.Health[facts.MountsProbe].Working {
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

func usedBy(use facts.RBDUse, volumes []facts.VolumeMount, pods []facts.Pod) facts.RBDUse {
	for _, mount := range volumes {
		if mount.Kind == facts.SubPath { // Its name is that in the pod's spec.
			continue
		}
		var pod *facts.Pod
		if i := slices.IndexFunc(pods, func(pod facts.Pod) bool { return pod.DirUID == mount.PodDirUID }); i >= 0 {
			pod = &pods[i]
			use.Pod = pod.PodRef
		}
		use.ByKubelet, use.Origin = true, max(use.Origin, originOf(mount, pod))
		use.Volume, use.PodDirUID = cmp.Or(mount.Name, use.Volume), cmp.Or(mount.PodDirUID, use.PodDirUID)
	}
	return use
}

// originOf takes nil for a pod that is not known.
func originOf(mount facts.VolumeMount, pod *facts.Pod) facts.RBDOrigin {
	switch {
	case mount.IsOfClaim():
		return facts.FromClaim
	case pod == nil:
		return facts.OriginUnseen
	case pod.HasInlineVolume(mount.Name):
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
