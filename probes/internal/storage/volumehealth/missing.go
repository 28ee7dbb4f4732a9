package volumehealth

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// mountingPlugins are those whose every volume is a mount of some storage.
var mountingPlugins = []string{
	"csi", "local-volume", "nfs", "rbd", "cephfs", "glusterfs", "iscsi", "fc",
	"aws-ebs", "gce-pd", "azure-disk", "azure-file", "cinder", "vsphere-volume", "portworx-volume",
}

// volumeDir is pods/UID/volumes/kubernetes.io~PLUGIN/NAME.
type volumeDir struct {
	podDirUID, plugin, name string
	// raw says that it is instead the link pods/UID/volumeDevices/kubernetes.io~csi/NAME.
	raw bool
}

// publishPath is the file to which a CSI driver binds a raw device, and to which the pod's link leads.
func (v volumeDir) publishPath(mounts facts.Mounts) string {
	return filepath.Join(mounts.Dir, "plugins/kubernetes.io/csi/volumeDevices/publish", v.name, v.podDirUID)
}

// hasBareMountPoint reports whether a volume that is not in the mount table still has its mount point.
// If it has none, the kubelet has unmounted it on purpose, and the pod's status is merely behind.
func (v volumeDir) hasBareMountPoint(mounts facts.Mounts) bool {
	if v.raw { // A driver may put a device node or a link there, and mount nothing.
		info, err := os.Lstat(filepath.Join(mounts.Root, v.publishPath(mounts)))
		return err == nil && info.Mode().IsRegular()
	}
	return slices.Contains(sysfs.Names(v.parent(mounts)), v.name)
}

func (v volumeDir) parent(mounts facts.Mounts) string {
	return filepath.Join(podDir(mounts, v.podDirUID), "volumes", "kubernetes.io~"+v.plugin)
}

func podDir(mounts facts.Mounts, uid string) string {
	return filepath.Join(mounts.Root, mounts.Dir, "pods", uid)
}

// missing compares the mount table with the volumes that started pods have had.
type missing struct {
	// had lists those volumes, by Pod.DirUID.
	had   map[string][]volumeDir
	since map[volumeDir]time.Time
	last  []facts.MissingMount
}

func (m *missing) observe(snapshot *facts.Snapshot, kubeletRuns bool, now time.Time) []facts.MissingMount {
	if !kubeletRuns {
		return m.last // The table is that of pid 1, which may never have had the kubelet's mounts.
	}
	mounted := make(map[volumeDir]bool, len(m.had))
	for _, mount := range snapshot.Mounts.Volumes {
		if plugin := strings.TrimPrefix(mount.Plugin, "kubernetes.io/"); mount.Kind == facts.Published && slices.Contains(mountingPlugins, plugin) {
			mounted[volumeDir{podDirUID: mount.PodDirUID, plugin: plugin, name: mount.Name}] = true
		} else if mount.Kind == facts.Block && strings.Contains(mount.Path, "/volumeDevices/publish/") {
			mounted[volumeDir{podDirUID: mount.PodDirUID, name: mount.Name, raw: true}] = true
		}
	}
	had, since := make(map[string][]volumeDir, len(m.had)), map[volumeDir]time.Time{}
	var result []facts.MissingMount
	for _, pod := range snapshot.Pods.Items {
		if pod.State != facts.PodStarted {
			continue
		}
		dirs, known := m.had[pod.DirUID]
		if !known {
			// After a reboot the status says Running until the kubelet corrects it.
			if !startedSince(podDir(snapshot.Mounts, pod.DirUID), snapshot.Node.Booted) {
				continue
			}
			dirs = volumeDirs(snapshot.Mounts, pod.DirUID, mounted)
		}
		had[pod.DirUID] = dirs
		for _, dir := range dirs {
			if !mounted[dir] && dir.hasBareMountPoint(snapshot.Mounts) {
				since[dir] = cmp.Or(m.since[dir], now)
				result = append(result, facts.MissingMount{PodDirUID: pod.DirUID, Name: dir.name, Since: since[dir], Raw: dir.raw})
			}
		}
	}
	m.had, m.since, m.last = had, since, result
	return result
}

// startedSince reports whether a container of the pod has started in this boot. The kubelet makes a file for the termination message at each start.
func startedSince(podDir string, booted time.Time) bool {
	return slices.ContainsFunc(sysfs.Names(filepath.Join(podDir, "containers")), func(container string) bool {
		info, err := os.Lstat(filepath.Join(podDir, "containers", container))
		return err == nil && info.ModTime().After(booted)
	})
}

// volumeDirs returns the volumes of a started pod that must have been mounts, since no container starts until all are mounted.
func volumeDirs(mounts facts.Mounts, uid string, mounted map[volumeDir]bool) []volumeDir {
	var dirs []volumeDir
	for _, entry := range sysfs.Names(filepath.Join(podDir(mounts, uid), "volumes")) {
		plugin := strings.TrimPrefix(entry, "kubernetes.io~")
		if !slices.Contains(mountingPlugins, plugin) {
			continue
		}
		parent := volumeDir{podDirUID: uid, plugin: plugin}.parent(mounts)
		for _, name := range sysfs.Names(parent) {
			// A CSI driver may give a pod a link, or plain files, and mount nothing.
			if dir := (volumeDir{podDirUID: uid, plugin: plugin, name: name}); mounted[dir] || plugin != "csi" || sysfs.IsEmptyDir(filepath.Join(parent, name), "mount") {
				dirs = append(dirs, dir)
			}
		}
	}
	for _, name := range sysfs.Names(filepath.Join(podDir(mounts, uid), "volumeDevices/kubernetes.io~csi")) {
		dirs = append(dirs, volumeDir{podDirUID: uid, name: name, raw: true})
	}
	return dirs
}
