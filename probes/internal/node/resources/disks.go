package resources

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
)

// localTypes are the filesystems that answer without a server or a daemon.
var localTypes = []string{"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay", "squashfs", "erofs", "rootfs"}

// runtimeLayouts find the runtime's directories in a container's mount point or its options, wherever its configuration has put them.
var runtimeLayouts = []struct {
	role    facts.DirRole
	pattern *regexp.Regexp
}{
	{facts.RuntimeRoot, regexp.MustCompile(`,upperdir=(/[^,]+?)/(?:io\.containerd\.snapshotter\.v1\.\w+/snapshots/\d+/fs|overlay2?/[0-9a-f]{64}/diff),`)},
	// The layers may have a disk of their own.
	{facts.RuntimeRoot, regexp.MustCompile(`,upperdir=(/[^,]+?)/(?:snapshots/\d+/fs|[0-9a-f]{64}/diff),`)},
	{facts.RuntimeState, regexp.MustCompile(`^(/[^,]+?)/(?:io\.containerd\.runtime\.v\d\.\w+/[^/]+/[0-9a-f]{64}/rootfs|overlay-containers/[0-9a-f]{64}/userdata/shm),`)},
}

// usualDirs stand in for a role that no mount shows.
var usualDirs = []facts.NodeDir{
	{Role: facts.PodLogsDir, Path: "/var/log/pods"},
	{Role: facts.RuntimeRoot, Path: "/var/lib/containerd"},
	{Role: facts.RuntimeRoot, Path: "/var/lib/containers/storage"},
	{Role: facts.RuntimeState, Path: "/run/containerd"},
	{Role: facts.RuntimeState, Path: "/run/containers/storage"},
	{Role: facts.CNIState, Path: "/var/lib/cni"},
}

// disks leaves out a directory that it cannot reach, as behind another user's, and fails only if it can reach none.
func (h *host) disks() (disks []facts.NodeDisk, err error) {
	namespace := h.mountNamespace()
	table, err := namespace.Mounts()
	if err != nil {
		return nil, err
	}
	files := localFiles{root: namespace.Path("root"), table: table}
	var devices []facts.DeviceNumber
	var refusal error
	for _, dir := range h.nodeDirs(table) {
		var stat unix.Statfs_t
		if dir.Path, err = files.statfs(dir.Path, &stat); errors.Is(err, errNotLocal) || errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			refusal = err
			continue
		}
		mount := table.Under(dir.Path)
		disk := usageOf(&stat)
		disk.MountPoint = mount.Mountpoint
		// A directory with a project quota has a size of its own.
		i := slices.Index(devices, procdir.DeviceOf(mount))
		if i >= 0 && disks[i].Bytes != disk.Bytes {
			i, disk.MountPoint = -1, dir.Path
		}
		if i < 0 {
			i, disks, devices = len(disks), append(disks, disk), append(devices, procdir.DeviceOf(mount))
		}
		disks[i].Dirs = append(disks[i].Dirs, dir)
	}
	if len(disks) == 0 {
		return nil, refusal
	}
	return disks, nil
}

func (h *host) nodeDirs(table procdir.Mounts) (dirs []facts.NodeDir) {
	if dir := h.kubelet.Dir; dir != "" {
		dirs = []facts.NodeDir{{Role: facts.KubeletDir, Path: dir}, {Role: facts.PodsDir, Path: filepath.Join(dir, "pods")}}
	}
	for _, layout := range runtimeLayouts {
		for _, mount := range table {
			// A pod that runs containers of its own can propagate their mounts to its volumes.
			if (mount.FSType != "overlay" && !strings.HasSuffix(mount.Mountpoint, "/shm")) || (h.kubelet.Dir != "" && procdir.Within(mount.Mountpoint, h.kubelet.Dir)) {
				continue
			}
			if m := layout.pattern.FindStringSubmatch(mount.Mountpoint + "," + mount.VFSOptions + ","); m != nil {
				dirs = append(dirs, facts.NodeDir{Role: layout.role, Path: m[1]})
				break
			}
		}
	}
	shown := facts.NodeDisk{Dirs: dirs}
	for _, dir := range usualDirs {
		if !shown.Holds(dir.Role) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func usageOf(stat *unix.Statfs_t) facts.NodeDisk {
	free := stat.Bavail
	// Root may use the blocks that ext4 keeps from others, except for a few that it keeps for itself.
	if stat.Type == unix.EXT4_SUPER_MAGIC {
		free = max(free, stat.Bfree-min(stat.Bfree, stat.Blocks/50, 4096))
	}
	size := uint64(stat.Frsize)
	return facts.NodeDisk{Bytes: stat.Blocks * size, FreeBytes: free * size, Inodes: stat.Files, FreeInodes: stat.Ffree}
}

var errNotLocal = errors.New("not on a local filesystem")

// localFiles is a securejoin.VFS that refuses to touch a filesystem which is not local.
type localFiles struct {
	root  string
	table procdir.Mounts
}

// statfs also returns the path without its symlinks.
func (f localFiles) statfs(path string, stat *unix.Statfs_t) (string, error) {
	resolved, err := securejoin.SecureJoinVFS(f.root, path, f)
	if err != nil {
		return "", err
	}
	return f.onHost(resolved), unix.Statfs(resolved, stat)
}

func (f localFiles) onHost(name string) string {
	return filepath.Clean("/" + strings.TrimPrefix(name, f.root))
}

func (f localFiles) Lstat(name string) (os.FileInfo, error) {
	if mount := f.table.Under(f.onHost(name)); mount == nil || !slices.Contains(localTypes, mount.FSType) {
		return nil, errNotLocal
	}
	return os.Lstat(name)
}

func (localFiles) Readlink(name string) (string, error) { return os.Readlink(name) }
