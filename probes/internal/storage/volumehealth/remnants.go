package volumehealth

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// follow returns the pods' volumes, and those of the last pass that are still on the node in some form.
func (p *Probe) follow(snapshot *facts.Snapshot) volumes {
	pods := snapshot.Pods.ByDirUID()
	current := volumesOf(snapshot, pods)
	var staged []facts.VolumeMount
	for _, mount := range snapshot.Mounts.Volumes {
		if mount.Kind == facts.Staged && !strings.Contains(mount.Path, "/volumeDevices/") {
			staged = append(staged, mount)
		}
	}
	superblocks := superblocks{sysDir: p.env.SysDir(), mounted: current}
	var kept []volume
	for device, before := range p.volumes {
		for _, v := range before {
			if i := slices.IndexFunc(current[device], func(same volume) bool { return same.Path == v.Path }); i >= 0 {
				current[device][i].pod = cmp.Or(current[device][i].pod, v.pod)
				continue
			}
			v.pod, v.podPresent = cmp.Or(pods[v.PodDirUID], v.pod), pods[v.PodDirUID] != nil
			if slices.ContainsFunc(current[device], v.isSameVolume) && (!v.podPresent || v.pod.State != facts.PodStarted) {
				continue // Another pod has it.
			}
			// If only the staged mount is left, the volume keeps its name, which that mount's path may not show.
			if i := slices.IndexFunc(staged, v.isBoundFrom); i >= 0 {
				v.Kind, v.Path, v.MountID, v.unmounted = facts.Staged, staged[i].Path, staged[i].MountID, false
				kept = append(kept, v)
			} else if v.unmounted = true; p.isRemnant(v, current[device], &superblocks, snapshot.Mounts) {
				kept = append(kept, v)
			}
		}
	}
	for _, v := range kept {
		current[v.Device] = append(current[v.Device], v)
	}
	for _, mount := range staged {
		if len(current[mount.Device]) == 0 {
			mount.Name = cmp.Or(mount.Name, mount.Path)
			current[mount.Device] = []volume{{VolumeMount: mount}}
		}
	}
	p.volumes = current
	return current
}

func (v volume) isSameVolume(other volume) bool {
	return v.Name == other.Name || (v.Kind == facts.Staged && v.pod == nil)
}

// isBoundFrom also compares the sources, since all volumes of one NFS export have the same device number.
func (v volume) isBoundFrom(staged facts.VolumeMount) bool {
	return v.Device == staged.Device && (v.Device.Major != 0 || strings.HasPrefix(v.Source, staged.Source))
}

// isRemnant reports whether a volume that has left the mount table is still on the node, and either may be in use by a pod's
// containers or is in trouble. mounted has the volumes that are mounted under the same device number.
func (p *Probe) isRemnant(v volume, mounted []volume, superblocks *superblocks, table facts.Mounts) bool {
	inUse := v.podPresent && !v.pod.Stopped && v.pod.State != facts.PodFinished
	if state := p.remotes.byDevice[v.Device]; state != nil {
		if len(mounted) > 0 { // The mounted ones already show how the filesystem is.
			return inUse && mounted[0].FSType == v.FSType && !superblocks.isAnother(v, state.superblock)
		}
		// An unmount of NFS 4.1 waits for the server even after the filesystem has gone.
		if !state.unanswered.IsZero() && hasEntry(filepath.Join(table.Root, v.Path)) {
			return true
		}
		return (inUse || !state.unanswered.IsZero()) && superblocks.lives(v, state.superblock)
	}
	state := p.disks.byDevice[v.Device]
	if state == nil || len(mounted) > 0 && !inUse {
		return false
	}
	// A local volume may be a directory of one of the host's own filesystems.
	isHostDisk := slices.ContainsFunc(table.Others, func(other facts.OtherMountPoint) bool { return other.Device == v.Device })
	return state.mayBeStalled(isHostDisk) || (inUse || (!isHostDisk && state.hasFailed())) && state.filesystemLives(p.env.SysDir())
}

// hasEntry lists the directory above, since the path itself may be mounted again at any time.
func hasEntry(path string) bool {
	return slices.Contains(sysfs.Names(filepath.Dir(path)), filepath.Base(path))
}

// remnants returns the volumes that cannot be found by joining the mount table to the pods.
func (all volumes) remnants() []facts.Remnant {
	var remnants []facts.Remnant
	for _, mounts := range all {
		for _, v := range mounts {
			if v.unmounted || !v.podPresent || !v.GivesVolume() {
				remnant := facts.Remnant{VolumeMount: v.VolumeMount}
				if v.pod != nil {
					remnant.Pod = *v.pod
				}
				remnants = append(remnants, remnant)
			}
		}
	}
	slices.SortFunc(remnants, func(a, b facts.Remnant) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.PodDirUID, b.PodDirUID))
	})
	return remnants
}
