//go:build root

package devices

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/blockdev"
)

// machine is a host with this machine's kernel and /sys. It has no processes, so the kernel's word is all that a search has.
type machine struct {
	*host
	image, disk string
}

// newMachine has seen a real loop device mounted as the volume, and unmounted.
func newMachine(t *testing.T) *machine {
	m := &machine{host: &host{t: t, root: t.TempDir()}}
	m.must(os.Symlink("/sys", m.path("sys")))
	m.probe, m.table = NewProbe(m.root, blockdev.NewReader("/sys")), facts.Mounts{Root: m.path("proc/1/root"), Dir: "/k"}
	m.path("proc/1/root/k/pods/none")
	m.image = m.path("image")
	m.run("mkfs.ext4", "-q", m.image, "8M")
	m.disk = m.loop(m.image)
	m.see(func(mount *facts.VolumeMount) { mount.Device = m.number(m.disk) })
	return m
}

func (m *machine) run(name string, args ...string) string {
	m.t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		m.t.Fatalf("%s %q: %v: %s", name, args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (m *machine) loop(file string) string {
	device := m.run("losetup", "--find", "--show", file)
	m.t.Cleanup(func() {
		// Once the test has detached it, it may be someone else's.
		if strings.Contains(m.run("losetup", "--associated", file), device+":") {
			m.run("losetup", "--detach", device)
		}
	})
	return device
}

func (m *machine) number(device string) facts.DeviceNumber {
	var stat unix.Stat_t
	m.must(unix.Stat(device, &stat))
	return facts.DeviceNumber{Major: int(unix.Major(stat.Rdev)), Minor: int(unix.Minor(stat.Rdev))}
}

// handMade returns another device file for the disk.
func (m *machine) handMade() string {
	dir, number := m.t.TempDir(), m.number(m.disk)
	m.must(unix.Mount("nodes", dir, "tmpfs", 0, "")) // The directory for tests may be nodev.
	m.t.Cleanup(func() { m.must(unix.Unmount(dir, unix.MNT_DETACH)) })
	m.run("mknod", dir+"/disk", "b", fmt.Sprint(number.Major), fmt.Sprint(number.Minor))
	return dir + "/disk"
}

// await searches again only while the device is opened in passing, as by udev or another test's losetup.
func (m *machine) await(openers facts.Openers, summary string) {
	m.t.Helper()
	var got facts.VolumeSearch
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		if got = m.search(facts.VolumeID{Name: "pv"}); len(got.Devices) == 0 || got.Devices[0].Openers == facts.NoOpener || got.Devices[0].Openers == openers {
			break
		}
	}
	if want := strings.ReplaceAll(summary, "; /dev/", "; "); summarize(got) != want || len(got.Devices) == 0 || got.Devices[0].Openers != openers {
		m.t.Fatalf("want %q with the openers %d, got %q: %+v", want, openers, summarize(got), got.Devices)
	}
}

func TestTheKernelCountsUsersThatNoSearchSees(t *testing.T) {
	for name, c := range map[string]struct {
		want facts.Openers
		use  func(*machine) (end func())
	}{
		"swap": {facts.Claimed, func(m *machine) func() {
			m.run("mkswap", m.disk)
			m.run("swapon", m.disk)
			return func() { m.run("swapoff", m.disk) }
		}},
		"a device file made by hand": {facts.KeptOpen, func(m *machine) func() {
			file, err := os.OpenFile(m.handMade(), os.O_RDWR, 0)
			m.must(err)
			return func() { m.must(file.Close()) }
		}},
		"a descriptor that waits in a socket": {facts.KeptOpen, func(m *machine) func() {
			pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			m.must(err)
			file, err := os.Open(m.disk)
			m.must(err)
			m.must(errors.Join(unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(int(file.Fd())), nil, 0), file.Close()))
			return func() { m.must(errors.Join(unix.Close(pair[0]), unix.Close(pair[1]))) }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.await(facts.NoOpener, "identified; "+m.disk)
			func() {
				defer c.use(m)()
				m.await(c.want, "identified; "+m.disk)
			}()
			m.await(facts.NoOpener, "identified; "+m.disk)
		})
	}
}

func TestALoopDeviceIsFoundByNumber(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	above := m.loop(m.handMade())
	m.await(facts.KeptOpen, fmt.Sprintf("identified; %s; %s %[1]s", m.disk, above))
}

func TestALoopDevicesFileIsKnownByAnyPath(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.must(os.Link(m.image, m.path("link")))
	again := m.loop(m.path("link"))
	m.run("losetup", "--detach", m.disk)
	for deadline := time.Now().Add(time.Minute); strings.Contains(m.run("losetup", "--associated", m.image), m.disk+":") && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond) // It stays until whoever has it open lets go.
	}
	m.await(facts.NoOpener, "identified; "+again)
}

// An exclusive open of ours would now and then make one of these fail with EBUSY.
func TestCountingDisturbsNoMount(t *testing.T) {
	t.Parallel()
	m, done := newMachine(t), make(chan error)
	go func() {
		done <- exec.Command("unshare", "--mount", "sh", "-ec", `for _ in $(seq 30); do mount "$0" "$1"; umount "$1"; done`, m.disk, t.TempDir()).Run()
	}()
	for claims := 0; ; {
		select {
		case err := <-done:
			if m.must(err); claims == 0 {
				t.Error("no count overlapped a mount")
			}
			return
		default:
		}
		openers, err := m.probe.kernel.Openers(filepath.Base(m.disk))
		if err != nil {
			t.Fatal(errors.Join(err, <-done))
		} else if openers == facts.Claimed {
			claims++
		}
	}
}
