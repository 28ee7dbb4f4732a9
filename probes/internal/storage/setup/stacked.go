package setup

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// stacked returns what is built on each of the devices, or on its partitions.
func (p *Probe) stacked(paths []string) map[string][]facts.StackedMap {
	stacked := map[string][]facts.StackedMap{}
	block := filepath.Join(p.env.SysDir(), "class/block")
	for _, path := range paths {
		name, ok := p.deviceAt(strings.TrimPrefix(path, "/dev/"))
		if !ok {
			continue
		}
		stacked[path] = nil
		for _, below := range append([]string{name}, sysfs.Names(filepath.Join(block, name))...) {
			if !strings.HasPrefix(below, name) {
				continue
			}
			for _, holder := range sysfs.Names(filepath.Join(block, below, "holders")) {
				dir := filepath.Join(block, holder)
				stacked[path] = append(stacked[path], facts.StackedMap{
					Device: holder, Below: below, Name: quote.Clean(sysfs.Text(dir, "dm/name")), UUID: quote.Clean(sysfs.Text(dir, "dm/uuid")),
				})
			}
		}
	}
	return stacked
}

// deviceAt returns the kernel's name for the block device at a path below the host's /dev.
func (p *Probe) deviceAt(path string) (name string, ok bool) {
	dev, err := os.OpenRoot(p.hostFile("dev"))
	if err != nil { // Without that directory, only the kernel's own names are known.
		return path, filepath.Base(path) == path && sysfs.Text(filepath.Join(p.env.SysDir(), "class/block", path), "dev") != ""
	}
	defer func() { _ = dev.Close() }()
	info, err := dev.Stat(path)
	if err != nil || info.Mode().Type() != fs.ModeDevice {
		return "", false
	}
	return sysfs.DeviceName(p.env.SysDir(), sysfs.DeviceNumberOf(info.Sys().(*syscall.Stat_t).Rdev))
}
