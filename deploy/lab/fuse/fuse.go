// Package fuse serves FUSE filesystems that can hang, lag or fail.
package fuse

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

const connections = "/sys/fs/fuse/connections"

// FS is a real FUSE filesystem, with switches for its faults.
//
// The lab's process serves it, so when that process dies every request fails and nothing
// stays hung. That process must never access the mount itself, or it could deadlock.
type FS struct {
	// Path is where the host has it mounted.
	Path string

	faults faultState
	// device is the server's descriptor of /dev/fuse.
	device int
	abort  *os.File
	host   *host.Host
	served chan struct{}
}

// Mount mounts an empty filesystem at path, for as long as the cluster lasts.
func Mount(h *host.Host, path string) (*FS, error) { return mount(h, path, "lab", nil) }

// MountOfKind is Mount with the type fuse.KIND, as another daemon would give it.
func MountOfKind(h *host.Host, path, kind string) (*FS, error) { return mount(h, path, kind, nil) }

// mount serves image, if there is one, as the filesystem's only file.
func mount(h *host.Host, path, kind string, image *os.File) (*FS, error) {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot open /dev/fuse: %w", err)
	}
	if err := h.Enter(func() error { return attach(device, path, kind) }, "mnt"); err != nil {
		return nil, errors.Join(err, unix.Close(device))
	}
	f := &FS{Path: path, device: device, host: h, served: make(chan struct{})}
	if f.abort, err = openAbort(h, path); err != nil {
		return nil, errors.Join(err, unix.Close(device))
	}
	h.Hold(f)

	// The kernel keeps attributes, so only statfs, reads and writes reach the server.
	options := &fs.Options{AttrTimeout: new(time.Hour), EntryTimeout: new(time.Hour)}
	options.Logger, options.DisableSplice = log.New(io.Discard, "", 0), true
	options.MountOptions.Logger = options.Logger
	root := &rootDir{faults: &f.faults, image: image}
	server, err := gofuse.NewServer(fs.NewNodeFS(root, options), "/dev/fd/"+strconv.Itoa(device), &options.MountOptions)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	go func() {
		defer close(f.served)
		server.Serve()
	}()
	return f, nil
}

func attach(device int, path, kind string) error {
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	if err := unix.Mount("fusectl", connections, "fusectl", 0, ""); err != nil && !errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("cannot mount fusectl: %w", err)
	}
	if err := unix.Mount("lab", path, "fuse."+kind, 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device)); err != nil {
		return fmt.Errorf("cannot mount FUSE at %s: %w", path, err)
	}
	return nil
}

func openAbort(h *host.Host, path string) (*os.File, error) {
	table, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", h.PID()))
	if err != nil {
		return nil, err
	}
	defer func() { _ = table.Close() }()
	mounts, err := mountinfo.GetMountsFromReader(table, mountinfo.SingleEntryFilter(path))
	if len(mounts) == 0 {
		return nil, errors.Join(err, fmt.Errorf("%s is not in the mount table", path))
	}
	return os.OpenFile(filepath.Join(h.Root(), connections, strconv.Itoa(mounts[0].Minor), "abort"), os.O_WRONLY, 0)
}

// UnmountFusectl hides the counters of the host's FUSE connections, until it next mounts one.
func UnmountFusectl(h *host.Host) error {
	return h.Enter(func() error { return unix.Unmount(connections, unix.MNT_DETACH) }, "mnt")
}

// ShowDaemon starts a process on the host that holds the connection open, because the real server is outside the host's pid namespace.
// end simulates the death of that daemon.
func (f *FS) ShowDaemon() (end func() error, err error) {
	fd, err := unix.FcntlInt(uintptr(f.device), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	device := os.NewFile(uintptr(fd), "/dev/fuse")
	defer func() { _ = device.Close() }()
	// Before Linux 6.16, only its arguments tie a daemon to its mount.
	daemon := f.host.Command(context.Background(), "fuse-daemon", []string{"perl", "-e", "sleep", f.Path})
	daemon.Stdin = device
	if err := f.host.Start(daemon); err != nil {
		return nil, err
	}
	go func() { _ = daemon.Wait() }() // It ends by a signal.
	return func() error { return errors.Join(f.Close(), daemon.Process.Kill()) }, nil
}

// Source is the filesystem as a local PersistentVolume.
func (f *FS) Source() corev1.PersistentVolumeSource {
	return corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: f.Path}}
}

// Unmount makes one attempt, which fails with EBUSY if anything uses the mount.
func (f *FS) Unmount() error {
	return f.host.Enter(func() error { return unix.Unmount(f.Path, unix.UMOUNT_NOFOLLOW) }, "mnt")
}

// Released reports whether the kernel has released the filesystem, which means that no mount namespace has it.
func (f *FS) Released() bool {
	select {
	case <-f.served:
		return true
	default:
		return false
	}
}

// Close simulates the death of a FUSE daemon: the mounts stay, and every call on them fails.
func (f *FS) Close() error {
	_, err := f.abort.WriteString("1")
	f.Repair()
	return errors.Join(err, f.abort.Close())
}
