package fuse

import (
	"context"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
	"github.com/nodesleuth/nodesleuth/deploy/lab/loop"
)

// NewDisk mounts ext4 from a loop device that is backed by a FUSE file, so the disk hangs or fails when that does.
// It returns the device, its storage, and the filesystem as a local PersistentVolume.
func NewDisk(ctx context.Context, h *host.Host, name string) (loop.Disk, *FS, corev1.PersistentVolumeSource, error) {
	mountpoint := "/run/disks/" + name
	source := corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: mountpoint}}
	// With no journal, a write that fails does not make it read-only.
	if _, err := h.Run(ctx, "mkfs.ext4", "-q", "-O", "^has_journal", "-E", "lazy_itable_init=0", "-e", "continue", h.Path(name+".img"), "32M"); err != nil {
		return loop.Disk{}, nil, source, err
	}
	image, err := os.OpenFile(h.Path(name+".img"), os.O_RDWR, 0)
	if err != nil {
		return loop.Disk{}, nil, source, err
	}
	h.Hold(image)
	storage, err := mount(h, mountpoint+".fuse", "lab", image)
	if err != nil {
		return loop.Disk{}, nil, source, err
	}
	// A loop device that mount attaches is detached with its last mount.
	device, err := h.Run(ctx, "sh", "-ec", `mkdir "$0"; mount -t ext4 -o loop "$1" "$0"; printf %s "$(findmnt -no SOURCE "$0")"`, mountpoint, filepath.Join(storage.Path, imageName))
	return loop.Disk{Path: device}, storage, source, err
}
