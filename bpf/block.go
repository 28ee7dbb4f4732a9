package bpf

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

//go:generate go tool bpf2go -target amd64,arm64 -tags linux block block.c -- -Wall -Werror

// BlockReader reads a block device's state from the kernel's memory. It does not open the device, takes no lock on it
// and cannot block. The zero value is ready, and is safe for concurrent use. A program is loaded at its first use, and stays.
type BlockReader struct{ opens, backing blockProgram }

// Opens is the kernel's count of a device's users: open files, mappings, filesystems, swap areas, stacked devices and storage targets.
type Opens struct {
	// Count is not zero for a disk that has an open partition.
	Count int
	// Exclusive says that one of them has claimed the device.
	Exclusive bool
}

// BackingFile is what a loop device maps. Its device numbers are as stat(2) gives them.
type BackingFile struct {
	// MountID is that of the mount through which it was opened, in whatever namespace.
	MountID           int
	Filesystem, Inode uint64
	// Generation distinguishes it from an earlier file with the same Inode.
	Generation uint32
	// Device is zero unless the file is a block device.
	Device uint64
}

// Opens counts the users of the device whose directory in sysfs is dir.
func (r *BlockReader) Opens(dir string) (Opens, error) {
	result, err := r.opens.run(blockProgReadOpens, dir)
	return Opens{Count: int(result.Opens), Exclusive: result.Exclusive != 0}, err
}

// Backing returns the file behind the loop device whose directory in sysfs is dir. The device must be set up.
func (r *BlockReader) Backing(dir string) (BackingFile, error) {
	result, err := r.backing.run(blockProgReadBacking, dir)
	file := BackingFile{MountID: int(result.MountId), Filesystem: deviceNumber(result.Filesystem), Inode: result.Inode, Generation: result.Generation}
	if result.Mode&unix.S_IFMT == unix.S_IFBLK {
		file.Device = deviceNumber(result.Rdev)
	}
	return file, err
}

// deviceNumber converts from the kernel's encoding.
func deviceNumber(number uint32) uint64 {
	const minorBits = 20
	return unix.Mkdev(number>>minorBits, number&(1<<minorBits-1))
}

// blockProgram is one program. Each is loaded separately, since the kernel lacks the types of loop devices until their module is loaded.
type blockProgram struct {
	mu         sync.Mutex
	collection *ebpf.Collection
	loadErr    error
}

func (p *blockProgram) run(name, dir string) (result blockResult, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	number, err := os.ReadFile(filepath.Join(dir, "dev"))
	if err != nil {
		return result, err
	}
	if p.collection == nil && p.loadErr == nil {
		p.collection, p.loadErr = loadBlockProgram(name)
	}
	if p.loadErr != nil {
		return result, p.loadErr
	}
	file, err := os.Open(dir)
	if err != nil {
		return result, err
	}
	defer func() { _ = file.Close() }()
	failed, err := p.collection.Programs[name].Run(&ebpf.RunOptions{Context: uint64(file.Fd())})
	if err = errors.Join(err, p.collection.Variables[blockVarResult].Get(&result)); err != nil {
		return blockResult{}, fmt.Errorf("running eBPF: %w", err)
	}
	read := deviceNumber(result.Device)
	if failed != 0 || fmt.Sprintf("%d:%d", unix.Major(read), unix.Minor(read)) != strings.TrimSpace(string(number)) {
		return blockResult{}, fmt.Errorf("the kernel's record of %s was not found", filepath.Base(dir))
	}
	return result, nil
}

func loadBlockProgram(name string) (*ebpf.Collection, error) {
	spec, err := loadBlock()
	if err != nil {
		return nil, err
	}
	spec.Programs = map[string]*ebpf.ProgramSpec{name: spec.Programs[name]}
	collection, err := ebpf.NewCollection(spec)
	switch {
	case errors.Is(err, unix.EPERM):
		return nil, errors.New("it takes the capabilities BPF and PERFMON, and Linux 5.11 or later")
	case err != nil:
		return nil, fmt.Errorf("it takes Linux 5.11 or later with CONFIG_DEBUG_INFO_BTF: %w", err)
	}
	return collection, nil
}
