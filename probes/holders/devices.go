package holders

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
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
func (s *search) inDevices(kubelets mountTable) {
	blockDir := filepath.Join(s.sysDir, "block")
	s.note(eachName(blockDir, func(name string) {
		if !strings.HasPrefix(name, "loop") {
			return
		}
		backing := (&sysfs.Dir{Path: filepath.Join(blockDir, name)}).Text("loop/backing_file")
		under := kubelets.under(backing)
		for _, q := range s.quarries {
			// The loop device on a raw volume's own path is the kubelet's lock.
			holds := under != nil && backing != q.Path && slices.Contains(s.byMountID[under.ID], q)
			if holds || q.node.hasPath(backing) {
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
