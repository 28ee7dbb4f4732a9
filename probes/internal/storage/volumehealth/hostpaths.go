package volumehealth

import (
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// hostPathAfter spares most pods that start or stop normally any reads.
const hostPathAfter = 3 * time.Second

// withHostPaths adds the host's own network and FUSE mounts that pods have as hostPaths, and also returns them as facts.
//
// No call is made on them, so only a search of the threads can show that one hangs. To spare that search, a mount is added
// only while one of its pods waits to start or stop, and from then on for as long as it is silent.
// A hostPath is matched by its text, since to follow a symlink in it could block.
func (r *remotes) withHostPaths(snapshot *facts.Snapshot, mounted volumes, now time.Time) (volumes, []facts.VolumeMount) {
	waits := func(pod *facts.Pod) bool {
		if pod.State == facts.PodLeaving {
			return now.After(pod.DeleteBy)
		}
		return (pod.State == facts.PodCreating || pod.State == facts.PodConfiguring) && now.Sub(pod.Admitted) >= hostPathAfter
	}
	var uses []volume
	wanted := slices.ContainsFunc(slices.Collect(maps.Values(r.byDevice)), func(state *remote) bool { return state.named.hostPath && !state.unanswered.IsZero() })
	for i := range snapshot.Pods.Items {
		pod := &snapshot.Pods.Items[i]
		for _, v := range pod.Volumes {
			if v.HostPath != "" && !v.Unused && pod.State != facts.PodFinished {
				uses = append(uses, volume{VolumeMount: facts.VolumeMount{PodDirUID: pod.DirUID, Name: v.Name, Path: v.HostPath}, pod: pod, podPresent: true, hostPath: true})
				wanted = wanted || waits(pod)
			}
		}
	}
	if !wanted {
		return mounted, nil
	}

	table, _ := procdir.Dir(filepath.Dir(snapshot.Mounts.Root)).Mounts() // The probe "mounts" reports this error.
	watched := map[facts.DeviceNumber]bool{}
	for i := range uses {
		if v, mount := &uses[i], table.Under(filepath.Clean(uses[i].Path)); mount != nil {
			v.Path, v.MountID, v.Device, v.FSType, v.Source = mount.Mountpoint, mount.ID, procdir.DeviceOf(mount), mount.FSType, mount.Source
			state := r.byDevice[v.Device]
			watched[v.Device] = watched[v.Device] || (v.isRemote() && (waits(v.pod) || (state != nil && !state.unanswered.IsZero())))
		}
	}
	all := maps.Clone(mounted)
	var hostPaths []facts.VolumeMount
	for _, v := range uses {
		if watched[v.Device] {
			all[v.Device] = append(slices.Clip(all[v.Device]), v)
			hostPaths = append(hostPaths, facts.VolumeMount{PodDirUID: v.PodDirUID, Name: v.Name, Path: quote.Clean(v.Path), Device: v.Device})
		}
	}
	return all, hostPaths
}
