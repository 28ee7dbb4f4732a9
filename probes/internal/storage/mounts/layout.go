package mounts

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// A layout is a path below the kubelet's root at which it mounts volumes.
// An element in capitals matches anything, and UID, PLUGIN and NAME are kept.
type layout struct {
	kind     facts.MountKind
	elements []string
}

func newLayout(kind facts.MountKind, pattern string) layout {
	return layout{kind, strings.Split(pattern, "/")}
}

// The first that matches counts.
var layouts = []layout{
	newLayout(facts.Published, "pods/UID/volumes/PLUGIN/NAME"),
	newLayout(facts.Published, "pods/UID/volumes/PLUGIN/NAME/mount"),
	newLayout(facts.SubPath, "pods/UID/volume-subpaths/NAME/CONTAINER/INDEX"),
	newLayout(facts.Block, "plugins/kubernetes.io/PLUGIN/volumeDevices/publish/NAME/UID"),
	newLayout(facts.Staged, "plugins/kubernetes.io/PLUGIN/volumeDevices/staging/NAME/HANDLE"),
	newLayout(facts.Block, "plugins/kubernetes.io/PLUGIN/volumeDevices/NAME/dev/UID"),
	newLayout(facts.Block, "plugins/kubernetes.io/PLUGIN/volumeDevices/NAME/UID"),
	newLayout(facts.Block, "plugins/kubernetes.io/iscsi/volumeDevices/IFACE/NAME/UID"),
	// CSI up to 1.23, then from 1.24. ceph-csi mounts one level down.
	newLayout(facts.Staged, "plugins/kubernetes.io/PLUGIN/pv/NAME/globalmount"),
	newLayout(facts.Staged, "plugins/kubernetes.io/PLUGIN/pv/NAME/globalmount/HANDLE"),
	newLayout(facts.Staged, "plugins/kubernetes.io/PLUGIN/DRIVER/HASH/globalmount"),
	newLayout(facts.Staged, "plugins/kubernetes.io/PLUGIN/DRIVER/HASH/globalmount/HANDLE"),
	newLayout(facts.Staged, "plugins/kubernetes.io/PLUGIN/mounts/DEVICE"),
	newLayout(facts.Staged, "plugins/kubernetes.io/PLUGIN/rbd/DEVICE"),
	newLayout(facts.Staged, "plugins/kubernetes.io/iscsi/IFACE/DEVICE"),
	newLayout(facts.Staged, "plugins/kubernetes.io/fc/DEVICE"),
}

func (l layout) match(elements []string) (volume facts.VolumeMount, ok bool) {
	if len(elements) != len(l.elements) {
		return volume, false
	}
	for i, want := range l.elements {
		switch got := elements[i]; {
		case want == "UID":
			volume.PodDirUID = got
		case want == "NAME":
			volume.Name = got
		case want == "PLUGIN":
			volume.Plugin = got
		case want != got && (want[0] < 'A' || want[0] > 'Z'):
			return volume, false
		}
	}
	if elements[0] == "plugins" {
		volume.Plugin = "kubernetes.io/" + elements[2]
	}
	volume.Kind, volume.Plugin = l.kind, strings.Replace(volume.Plugin, "~", "/", 1)
	// In any other plugin's volume, "mount" is just a directory.
	return volume, l.elements[len(elements)-1] != "mount" || volume.Plugin == "kubernetes.io/csi"
}

func (p *Probe) volumeOf(mount *procdir.Mount, kubeletDir string) (facts.VolumeMount, bool) {
	below, ok := strings.CutPrefix(mount.Mountpoint, kubeletDir+"/")
	if !ok {
		return facts.VolumeMount{}, false
	}
	elements := strings.Split(below, "/")
	for _, layout := range layouts {
		volume, ok := layout.match(elements)
		if !ok {
			continue
		}
		volume.Path, volume.MountID, volume.FSType, volume.Source = mount.Mountpoint, mount.ID, mount.FSType, mount.Source
		volume.Device = procdir.DeviceOf(mount)
		volume.Root, volume.ReadOnly = strings.TrimSuffix(mount.Root, "//deleted"), procdir.HasOption(mount.Options, "ro")
		// The table gives the number of /dev itself, and the device's name as the mount's root.
		if slices.Contains(layout.elements, "volumeDevices") {
			device := sysfs.Dir{Path: filepath.Join(p.env.SysDir(), "class/block", path.Base(volume.Root))}
			volume.Device = device.DeviceNumber("dev")
		}
		return volume, true
	}
	return facts.VolumeMount{}, false
}

// nameStaged names each staged mount whose path has only a hash or an image.
func nameStaged(volumes []facts.VolumeMount) {
	names := map[facts.DeviceNumber]string{}
	for _, volume := range volumes {
		if volume.GivesVolume() && volume.Device.Major != 0 {
			names[volume.Device] = volume.Name
		}
	}
	for i, volume := range volumes {
		if volume.Name == "" {
			volumes[i].Name = names[volume.Device]
		}
	}
}
