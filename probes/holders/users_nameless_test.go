//go:build root

package holders

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Another user has a raw volume open, whose bind mount was unmounted lazily before the agent started.
func TestANamelessOpenerLeavesTheSearchPartial(t *testing.T) {
	root := t.TempDir()
	dir := root + "/proc/1"
	var node unix.Stat_t
	if err := errors.Join(
		os.MkdirAll(dir+"/ns", 0o755), os.MkdirAll(dir+"/fd", 0o755), os.MkdirAll(dir+"/fdinfo", 0o755), os.MkdirAll(dir+"/root/dev", 0o755),
		os.Symlink("mnt:[1]", dir+"/ns/mnt"),
		os.WriteFile(dir+"/cgroup", []byte("0::/system.slice/db.service\n"), 0o644),
		os.WriteFile(dir+"/mountinfo", []byte("1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:5 / /dev rw - devtmpfs udev rw\n"), 0o644),
		unix.Mknod(dir+"/root/dev/disk", unix.S_IFBLK, int(unix.Mkdev(4000, 1))), unix.Lstat(dir+"/root/dev/disk", &node),
	); err != nil {
		t.Fatal(err)
	}
	for inode, want := range map[uint64]bool{node.Ino: true, node.Ino + 1: false} {
		if err := os.WriteFile(dir+"/fdinfo/3", fmt.Appendf(nil, "mnt_id:\t99\nino:\t%d\n", inode), 0o644); err != nil {
			t.Fatal(err)
		}
		got := NewUserFinder(root).Find(facts.Mounts{Root: dir + "/root"}, Wanted{Devices: []facts.VolumeDevice{{Name: "disk", Number: facts.DeviceNumber{Major: 4000, Minor: 1}}}})
		if got.Partial != want {
			t.Errorf("with the inode %d open, and %d the device's, got %+v", inode, node.Ino, got)
		}
	}
}
