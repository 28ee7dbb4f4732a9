package setup

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// csiCalls goes by vol_data.json. The kubelet writes that beside the mount point just before it calls the driver, and removes
// it when the call has failed for good. It lies outside the mount, so no volume is touched.
func csiCalls(snapshot *facts.Snapshot) (calls []facts.CSICall) {
	kubeletDir := filepath.Join(snapshot.Mounts.Root, snapshot.Mounts.Dir)
	add := func(pod *facts.Pod, volume string, dirs ...string) {
		own := filepath.Join("pods", pod.DirUID, "volumes/kubernetes.io~csi", volume)
		if isPublished(snapshot.Mounts, pod, volume, filepath.Join(kubeletDir, own)) {
			return
		}
		var latest time.Time
		for _, dir := range append(dirs, own) {
			if info, err := os.Lstat(filepath.Join(kubeletDir, dir, "vol_data.json")); err == nil && info.ModTime().After(latest) {
				latest = info.ModTime()
			}
		}
		if latest.After(pod.Admitted) && latest.After(snapshot.Node.Booted) {
			calls = append(calls, facts.CSICall{PodUID: pod.UID, Volume: volume, Started: latest})
		}
	}
	for i := range snapshot.Pods.Items {
		pod := &snapshot.Pods.Items[i]
		if pod.State != facts.PodCreating || snapshot.Mounts.Progress[pod.DirUID].Sandbox {
			continue
		}
		for _, volume := range pod.Volumes {
			if volume.Driver != "" {
				add(pod, volume.Name)
			}
		}
		for _, bound := range snapshot.Storage.Volumes {
			if bound.PodUID == pod.UID && bound.Driver != "" {
				const csi = "plugins/kubernetes.io/csi/"
				add(pod, bound.Name, csi+bound.Driver+"/"+bound.StagingName, csi+"pv/"+bound.Name, csi+"volumeDevices/"+bound.Name+"/data")
			}
		}
	}
	return calls
}

// isPublished allows for a driver that gives a pod a link or plain files, and mounts nothing.
func isPublished(mounts facts.Mounts, pod *facts.Pod, volume, dir string) bool {
	return slices.ContainsFunc(mounts.Volumes, func(m facts.VolumeMount) bool { return m.PodDirUID == pod.DirUID && m.Name == volume }) ||
		(slices.Contains(sysfs.Names(dir), "mount") && !sysfs.IsEmptyDir(dir, "mount"))
}
