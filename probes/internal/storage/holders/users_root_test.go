//go:build root

package holders

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestEveryUserOfADeviceIsFound(t *testing.T) {
	b := newBench(t)
	number := b.staged.Device
	apart := slices.Concat(b.enter, []string{"unshare", "--mount", "sh", "-ec", `umount "$0/pods/a" "$0/plugins/staged"; exec "$@"`, b.dir})
	ownDev := fmt.Sprintf("mount -t tmpfs dev /dev; mknod /dev/data b %d %d", number.Major, number.Minor)
	want := map[int]facts.Hold{
		spawn(t, b.dir, "exec 3<"+b.device, apart...):                                                    facts.OpenFile,
		spawn(t, b.dir, ownDev+"; exec 3</dev/data", apart...):                                           facts.OpenFile,
		spawn(t, b.dir, ownDev+"; exec 3</dev/data; rm /dev/data", apart...):                             facts.OpenFile,
		spawn(t, b.dir, "touch raw; mount --bind "+b.device+" raw; exec 3<raw; umount -l raw", apart...): facts.OpenFile,
		spawn(t, b.dir, "mount "+b.device+" pods/a", apart...):                                           facts.MountNamespace,
		// A container that has the device, and has not opened it.
		spawn(t, b.dir, ownDev, apart...): 0,
	}
	lazy := spawn(t, b.dir, "mount "+b.device+" pods/a; exec 3>pods/a/file; umount -l pods/a", apart...)

	file, err := os.Open(b.device)
	must(t, err)
	page, err := unix.Mmap(int(file.Fd()), 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_SHARED)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(page)) })
	must(t, file.Close())
	want[os.Getpid()] = facts.MappedFile

	// The machine's other processes could fill the lists, which are bounded.
	h := tree{t, t.TempDir()}
	h.link(b.proc, b.proc)
	for _, pid := range append(slices.Collect(maps.Keys(want)), lazy) {
		h.link(fmt.Sprint("/proc/", pid), fmt.Sprint("/proc/", pid))
	}
	users := NewUserFinder(h.root).Find(facts.Mounts{Root: b.proc + "/root"}, Wanted{Devices: []facts.VolumeDevice{{Name: filepath.Base(b.device), Number: number}}})
	got := map[int]facts.Hold{}
	for _, holder := range users.Holders {
		got[holder.Process.PID] = holder.Hold
	}
	for pid, hold := range want {
		if got[pid] != hold {
			t.Errorf("pid %d: want hold %d in %+v", pid, hold, users.Holders)
		}
	}
	if got[0] != facts.OtherMount || !slices.ContainsFunc(users.Detached, func(h facts.Holder) bool { return h.Process.PID == lazy }) {
		t.Errorf("got %+v", users)
	}
}
