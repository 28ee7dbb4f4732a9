package volumehealth

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// mountingPlugins are those whose every volume is a mount of some storage.
var mountingPlugins = []string{
	"csi", "local-volume", "nfs", "rbd", "cephfs", "glusterfs", "iscsi", "fc",
	"aws-ebs", "gce-pd", "azure-disk", "azure-file", "cinder", "vsphere-volume", "portworx-volume",
}

// volumeDir is pods/UID/volumes/kubernetes.io~PLUGIN/NAME.
type volumeDir struct {
	podDirUID, plugin, name string
	// raw makes it the link pods/UID/volumeDevices/kubernetes.io~csi/NAME.
	raw bool
}

// publishPath is the file to which a CSI driver binds a raw device, and to which the pod's link leads.
func (v volumeDir) publishPath(mounts facts.Mounts) string {
	return filepath.Join(mounts.Dir, "plugins/kubernetes.io/csi/volumeDevices/publish", v.name, v.podDirUID)
}

// isLeftBare is for a volume that is not in the mount table.
// The kubelet removes the mount point of one that it has unmounted, and the API may not have heard.
func (v volumeDir) isLeftBare(mounts facts.Mounts) bool {
	if v.raw { // A driver may put a device node or a link there, and mount nothing.
		info, err := os.Lstat(filepath.Join(mounts.Root, v.publishPath(mounts)))
		return err == nil && info.Mode().IsRegular()
	}
	return slices.Contains(names(v.parent(mounts)), v.name)
}

func (v volumeDir) parent(mounts facts.Mounts) string {
	return filepath.Join(podDir(mounts, v.podDirUID), "volumes", "kubernetes.io~"+v.plugin)
}

func podDir(mounts facts.Mounts, uid string) string {
	return filepath.Join(mounts.Root, mounts.Dir, "pods", uid)
}

// missing compares the mount table with the volumes that started pods have had.
type missing struct {
	// had is by Pod.DirUID.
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
		if pod.Stage != facts.PodStarted {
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
			if !mounted[dir] && dir.isLeftBare(snapshot.Mounts) {
				since[dir] = cmp.Or(m.since[dir], now)
				result = append(result, facts.MissingMount{PodDirUID: pod.DirUID, Name: dir.name, Since: since[dir], Raw: dir.raw})
			}
		}
	}
	m.had, m.since, m.last = had, since, result
	return result
}

// startedSince goes by the file for a termination message, which the kubelet makes at each start of a container.
func startedSince(podDir string, booted time.Time) bool {
	return slices.ContainsFunc(names(filepath.Join(podDir, "containers")), func(container string) bool {
		info, err := os.Lstat(filepath.Join(podDir, "containers", container))
		return err == nil && info.ModTime().After(booted)
	})
}

// volumeDirs returns the volumes that are mounts, or were: no container starts until all of them are.
func volumeDirs(mounts facts.Mounts, uid string, mounted map[volumeDir]bool) []volumeDir {
	var dirs []volumeDir
	for _, entry := range names(filepath.Join(podDir(mounts, uid), "volumes")) {
		plugin := strings.TrimPrefix(entry, "kubernetes.io~")
		if !slices.Contains(mountingPlugins, plugin) {
			continue
		}
		parent := volumeDir{podDirUID: uid, plugin: plugin}.parent(mounts)
		for _, name := range names(parent) {
			// A CSI driver may give a pod a link, or plain files, and mount nothing.
			if dir := (volumeDir{podDirUID: uid, plugin: plugin, name: name}); mounted[dir] || plugin != "csi" || isBareMountPoint(filepath.Join(parent, name), "mount") {
				dirs = append(dirs, dir)
			}
		}
	}
	for _, name := range names(filepath.Join(podDir(mounts, uid), "volumeDevices/kubernetes.io~csi")) {
		dirs = append(dirs, volumeDir{podDirUID: uid, name: name, raw: true})
	}
	return dirs
}

// names lists a directory, and makes no call on what is in it. One that cannot be read is empty.
func names(path string) []string {
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = dir.Close() }()
	found, _ := dir.Readdirnames(0)
	slices.Sort(found)
	return found
}

// isBareMountPoint reports whether name is an empty directory. From Linux 5.6 it cannot stray into a mount that has just come.
func isBareMountPoint(parentPath, name string) bool {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	parent, err := unix.Open(parentPath, flags, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(parent) }()
	fd, err := unix.Openat2(parent, name, &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_NO_XDEV})
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		fd, err = unix.Openat(parent, name, flags, 0)
	}
	if err != nil {
		return false
	}
	dir := os.NewFile(uintptr(fd), name)
	defer func() { _ = dir.Close() }()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}
