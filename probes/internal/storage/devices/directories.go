package devices

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// directoriesOf returns the directories that the kubelet makes before it calls a driver, and removes only after a successful teardown.
// It lists only their parents, since each may be a mount.
func directoriesOf(id facts.VolumeID, mounts facts.Mounts) (found []string, err error) {
	list := func(elements ...string) (names []string) {
		failure := sysfs.EachName(filepath.Join(mounts.Root, mounts.Dir, filepath.Join(elements...)), func(name string) { names = append(names, name) })
		if err == nil && !errors.Is(failure, fs.ErrNotExist) && !errors.Is(failure, syscall.ENOTDIR) {
			err = failure
		}
		return names
	}
	find := func(dir string, names ...string) {
		for _, name := range list(dir) {
			if slices.Contains(names, name) {
				found = append(found, path.Join(mounts.Dir, dir, name))
			}
		}
	}
	if !slices.Contains(list(), "pods") && err == nil {
		return nil, fmt.Errorf("%s has no directory pods", mounts.Dir)
	}
	for _, uid := range list("pods") {
		for _, kind := range []string{"volumes", "volumeDevices"} {
			for _, plugin := range list("pods", uid, kind) {
				find(path.Join("pods", uid, kind, plugin), id.Name)
			}
		}
	}
	const plugins = "plugins/kubernetes.io"
	for _, plugin := range list(plugins) {
		if plugin != "csi" {
			names := []string{id.Name, path.Base(id.Handle), strings.Replace(id.RBDImage, "/", "-image-", 1)}
			find(path.Join(plugins, plugin, "mounts"), names...)
			find(path.Join(plugins, plugin, "volumeDevices"), names...)
		}
	}
	// Kubernetes 1.17 leaves a raw volume's other directories behind, and its vol_data.json.
	const raw = plugins + "/csi/volumeDevices"
	find(path.Join(raw, "staging"), id.Name)
	find(path.Join(raw, id.Name), "dev")
	find(path.Join(raw, "publish", id.Name), list(raw, "publish", id.Name)...)
	// The directories of a staged filesystem can outlast it, but not this file.
	const file = "vol_data.json"
	find(path.Join(plugins, "csi/pv", id.Name), file)
	for _, driver := range list(plugins, "csi") {
		if driver == id.Driver {
			find(path.Join(plugins, "csi", driver, fmt.Sprintf("%x", sha256.Sum256([]byte(id.Handle)))), file)
		}
	}
	return found, err
}
