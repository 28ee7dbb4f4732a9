// Package blockdev asks the kernel whether a block device is open, and which file a loop device maps.
//
// Neither is in /proc or /sys, and the calls that tell need the device opened. The agent may not do that, and must not:
// an open makes an unmap fail, an exclusive one makes a mount fail, and either can hang. So it reads them with eBPF.
package blockdev

import (
	"path/filepath"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// Reader takes the kernel's names for devices. It is safe for concurrent use.
type Reader interface {
	Openers(name string) (facts.Openers, error)
	// Backing is for a loop device that is set up.
	Backing(name string) (File, error)
}

// File is a loop device's backing file.
type File struct {
	// ID is the same by whatever path the file was opened, and differs from any other file's.
	ID      FileID
	MountID int
	// Device is zero unless the file is a block device.
	Device facts.DeviceNumber
}

// FileID has an inode's generation, as its number is reused.
type FileID struct {
	Filesystem, Inode uint64
	Generation        uint32
}

// NewReader returns a Reader for the host's /sys at sysDir. It loads nothing until it is asked.
func NewReader(sysDir string) Reader { return &kernel{dir: filepath.Join(sysDir, "class/block")} }

type kernel struct {
	dir    string
	reader bpf.BlockReader
}

func (k *kernel) Openers(name string) (facts.Openers, error) {
	switch opens, err := k.reader.Opens(filepath.Join(k.dir, name)); {
	case err != nil:
		return facts.Uncounted, err
	case opens.Exclusive:
		return facts.Claimed, nil
	case opens.Count != 0:
		return facts.KeptOpen, nil
	}
	return facts.NoOpener, nil
}

func (k *kernel) Backing(name string) (File, error) {
	file, err := k.reader.Backing(filepath.Join(k.dir, name))
	return File{
		ID: FileID{file.Filesystem, file.Inode, file.Generation}, MountID: file.MountID,
		Device: sysfs.DeviceNumberOf(file.Device),
	}, err
}

// Unavailable is a Reader that only gives its error.
type Unavailable struct{ Err error }

// Openers gives Uncounted.
func (u Unavailable) Openers(string) (facts.Openers, error) { return facts.Uncounted, u.Err }

// Backing gives no file.
func (u Unavailable) Backing(string) (File, error) { return File{}, u.Err }
