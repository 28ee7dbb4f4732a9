package holders

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/blockdev"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// deviceNode is a block device's file in the host's /dev. It is zero for a filesystem without a device.
type deviceNode struct {
	name       string
	filesystem facts.DeviceNumber
	inode      uint64
	// mountIDs are the mounts of that filesystem, in every namespace.
	mountIDs []int
}

func (n deviceNode) hasPath(path string) bool { return n.name != "" && path == "/dev/"+n.name }

func findNode(sysDir string, kubelet procdir.Dir, device facts.DeviceNumber) deviceNode {
	name, ok := sysfs.DeviceName(sysDir, device)
	if !ok {
		return deviceNode{}
	}
	node := deviceNode{name: name}
	// This asks devtmpfs about the file, and nothing of the device.
	var stat unix.Stat_t
	if unix.Lstat(kubelet.Path("root/dev/"+name), &stat) == nil {
		node.filesystem, node.inode = sysfs.DeviceNumberOf(stat.Dev), stat.Ino
	}
	return node
}

// inDevices finds the devices that are built on a target, or on a file in it.
func (s *search) inDevices(ofKubelet procdir.Mounts, kernel blockdev.Reader) {
	blockDir := filepath.Join(s.sysDir, "block")
	s.noteRefusal(sysfs.EachName(blockDir, func(name string) {
		if !strings.HasPrefix(name, "loop") {
			return
		}
		path := sysfs.Text(filepath.Join(blockDir, name), "loop/backing_file")
		if path == "" || strings.Contains(path, "/volumeDevices/") { // The second is the kubelet's lock on a raw volume.
			return
		}
		file, err := kernel.Backing(name)
		if under := ofKubelet.Under(path); err != nil && under != nil { // The path is right only in the namespace that set it up.
			file.MountID = under.ID
		}
		for _, t := range s.targets {
			isDevice := t.node.name != "" && (file.Device == t.Device || (err != nil && t.node.hasPath(path)))
			if isDevice || slices.Contains(s.byMountID[file.MountID], t) {
				t.add(facts.Holder{Hold: facts.LoopDevice, Name: name})
			}
		}
	}))
	for _, t := range s.targets {
		if t.node.name == "" {
			continue
		}
		s.noteRefusal(sysfs.EachName(filepath.Join(s.sysDir, "dev/block", t.Device.String(), "holders"), func(name string) {
			if alias := sysfs.Text(filepath.Join(blockDir, name), "dm/name"); alias != "" {
				name += " (" + quote.Clean(alias) + ")"
			}
			t.add(facts.Holder{Hold: facts.StackedDevice, Name: name})
		}))
	}
}
