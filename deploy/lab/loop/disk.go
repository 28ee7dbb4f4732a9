// Package loop makes real disks from loop devices, and damages them.
package loop

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

// Disk is a real block device with a filesystem.
type Disk struct {
	// Path is the device's, such as /dev/loop3.
	Path string

	fsType string
}

// NewDisk makes a Disk that lasts as long as the cluster, with ext4 that goes read-only on an error.
func NewDisk(ctx context.Context, h *host.Host, name string) (Disk, error) {
	image := h.Path(name + ".img")
	if _, err := h.Run(ctx, "mkfs.ext4", "-q", "-e", "remount-ro", image, "32M"); err != nil {
		return Disk{}, err
	}
	return attachDisk(ctx, image, "ext4")
}

// NewXFSDisk is NewDisk with xfs. Its image is sparse, and the smallest that mkfs.xfs allows.
func NewXFSDisk(ctx context.Context, h *host.Host, name string) (Disk, error) {
	image := h.Path(name + ".img")
	if _, err := h.Run(ctx, "mkfs.xfs", "-q", "-d", "file,size=300m,name="+image); err != nil {
		return Disk{}, err
	}
	return attachDisk(ctx, image, "xfs")
}

func attachDisk(ctx context.Context, image, fsType string) (Disk, error) {
	for {
		device, err := attachLoop(image)
		if errors.Is(err, unix.EBUSY) && ctx.Err() == nil {
			continue // Someone else took the free device first.
		} else if err != nil {
			return Disk{}, fmt.Errorf("cannot attach a loop device: %w", err)
		}
		return Disk{Path: device, fsType: fsType}, nil
	}
}

// attachLoop leaves the device closed, as a real disk is when nothing uses it. The sandbox's janitor detaches it.
func attachLoop(image string) (string, error) {
	backing, err := os.OpenFile(image, os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer func() { _ = backing.Close() }()
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return "", err
	}
	defer func() { _ = control.Close() }()
	free, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return "", err
	}
	device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", free), os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer func() { _ = device.Close() }()
	return device.Name(), unix.IoctlLoopConfigure(int(device.Fd()), &unix.LoopConfig{Fd: uint32(backing.Fd())})
}

// Source is the disk as a local PersistentVolume.
func (d Disk) Source() corev1.PersistentVolumeSource {
	return corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: d.Path, FSType: new(d.fsType)}}
}

// Fail raises an error in a mounted ext4 filesystem, through sysfs.
func (d Disk) Fail() error {
	return os.WriteFile(filepath.Join("/sys/fs/ext4", filepath.Base(d.Path), "trigger_fs_error"), []byte("the lab's fault"), 0)
}

// Corrupt wipes the root directory's inode on an unmounted disk. Only a manual repair can fix that.
func (d Disk) Corrupt(ctx context.Context, h *host.Host) error {
	if d.fsType == "xfs" {
		return h.Script(ctx, `xfs_db -x -c 'sb 0' -c 'addr rootino' -c 'write -c core.magic 0' %s`, d.Path)
	}
	// fsck looks closely only at a filesystem that is marked as having errors.
	return h.Script(ctx, `debugfs -w -R 'clri <2>' %s; debugfs -w -R 'ssv state 2' %[1]s`, d.Path)
}
