package holders

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/blockdev"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// deviceNode is a block device's file in the host's /dev. It is zero for a filesystem without a device.
type deviceNode struct {
	name       string
	filesystem facts.DeviceNumber
	inode      uint64
	// mountIDs are the mounts of filesystem, in every namespace.
	mountIDs []int
}

func (n deviceNode) hasPath(path string) bool { return n.name != "" && path == "/dev/"+n.name }

func findNode(sysDir string, kubelet process, device facts.DeviceNumber) deviceNode {
	target, err := os.Readlink(filepath.Join(sysDir, "dev/block", device.String()))
	if err != nil {
		return deviceNode{}
	}
	node := deviceNode{name: filepath.Base(target)}
	// This asks devtmpfs about the file, and nothing of the device.
	var stat unix.Stat_t
	if unix.Lstat(filepath.Join(kubelet.dir, "root/dev", node.name), &stat) == nil {
		node.filesystem, node.inode = facts.DeviceNumber{Major: int(unix.Major(stat.Dev)), Minor: int(unix.Minor(stat.Dev))}, stat.Ino
	}
	return node
}

// inDevices finds the devices that are built on a quarry, or on a file in it.
func (s *search) inDevices(kubelets mountTable, kernel blockdev.Reader) {
	blockDir := filepath.Join(s.sysDir, "block")
	s.note(eachName(blockDir, func(name string) {
		if !strings.HasPrefix(name, "loop") {
			return
		}
		path := (&sysfs.Dir{Path: filepath.Join(blockDir, name)}).Text("loop/backing_file")
		if path == "" || strings.Contains(path, "/volumeDevices/") { // The second is the kubelet's lock on a raw volume.
			return
		}
		file, err := kernel.Backing(name)
		if under := kubelets.under(path); err != nil && under != nil { // The path is right only in the namespace that set it up.
			file.MountID = under.ID
		}
		for _, q := range s.quarries {
			isDevice := q.node.name != "" && (file.Device == q.Device || (err != nil && q.node.hasPath(path)))
			if isDevice || slices.Contains(s.byMountID[file.MountID], q) {
				q.add(facts.Holder{Hold: facts.LoopDevice, Name: name})
			}
		}
	}))
	for _, q := range s.quarries {
		if q.node.name == "" {
			continue
		}
		s.note(eachName(filepath.Join(s.sysDir, "dev/block", q.Device.String(), "holders"), func(name string) {
			if alias := (&sysfs.Dir{Path: filepath.Join(blockDir, name)}).Text("dm/name"); alias != "" {
				name += " (" + quote.Clean(alias) + ")"
			}
			q.add(facts.Holder{Hold: facts.StackedDevice, Name: name})
		}))
	}
}
