//go:build root

package resources

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/moby/sys/mountinfo"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

// inOwnNamespaces runs the test again as pid 1 of new user, mount and pid namespaces, whose limits bind nothing else.
// It returns nil to the outer test, which must then return.
func inOwnNamespaces(t *testing.T) *probe.Env {
	t.Helper()
	if users := strings.Fields(readText("/proc/self", "uid_map")); os.Getpid() == 1 && users[2] == "1" {
		must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
		must(t, unix.Mount("proc", "/proc", "proc", 0, ""))
		return &probe.Env{HostRoot: "/"}
	}
	cmd, onlyRoot := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$"), []syscall.SysProcIDMap{{Size: 1}}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID, UidMappings: onlyRoot, GidMappings: onlyRoot}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return nil
}

// useUp calls use until the kernel refuses with the error. It requires the limit to be reached then, and not before.
func useUp(t *testing.T, env *probe.Env, kind facts.LimitKind, refusal error, use func(i int) error) facts.Limit {
	t.Helper()
	if limits, err := newHost(env, facts.Kubelet{}).reachedLimits(kind); err != nil || len(limits) > 0 {
		t.Fatalf("at the start, got %+v, %v", limits, err)
	}
	var err error
	for i := 0; err == nil && i < 18; i++ {
		err = use(i)
	}
	if !errors.Is(err, refusal) {
		t.Fatalf("got %v, want %v", err, refusal)
	}
	limits, err := newHost(env, facts.Kubelet{}).reachedLimits(kind)
	if err != nil || len(limits) != 1 {
		t.Fatalf("got %+v, %v", limits, err)
	}
	return limits[0]
}

func TestTheKernelsLimitsOnInotify(t *testing.T) {
	env := inOwnNamespaces(t)
	if env == nil {
		return
	}
	must(t, os.WriteFile("/proc/sys/user/max_inotify_instances", []byte("4"), 0))
	must(t, os.WriteFile("/proc/sys/user/max_inotify_watches", []byte("16"), 0))
	var instance int
	got := useUp(t, env, facts.InotifyInstanceLimit, unix.EMFILE, func(int) error {
		fd, err := unix.InotifyInit1(0)
		instance = max(instance, fd)
		return err
	})
	if got.Sysctl != "user.max_inotify_instances" || got.Max != 4 || got.Used != 4 || got.Top.Used != 4 || got.Top.Process.PID != 1 {
		t.Errorf("got %+v", got)
	}
	got = useUp(t, env, facts.InotifyWatchLimit, unix.ENOSPC, func(int) error {
		_, err := unix.InotifyAddWatch(instance, t.TempDir(), unix.IN_CREATE)
		return err
	})
	if got.Sysctl != "user.max_inotify_watches" || got.Max != 16 || got.Used != 16 || got.Top.Used != 16 || got.Top.Process.PID != 1 {
		t.Errorf("got %+v", got)
	}
}

// The kernel applies fs.mount-max to each mount namespace by itself. A recursive bind doubles the table, as a leak by propagation does.
func TestTheKernelsLimitOnMounts(t *testing.T) {
	env := inOwnNamespaces(t)
	if env == nil {
		return
	}
	const dir = "/mnt/a/leak"
	must(t, unix.Mount("tmpfs", "/mnt", "tmpfs", 0, ""))
	must(t, os.MkdirAll(dir, 0o755))
	got := useUp(t, env, facts.MountLimit, unix.ENOSPC, func(i int) error {
		target := filepath.Join(dir, strconv.Itoa(i))
		return errors.Join(os.Mkdir(target, 0o755), unix.Mount(dir, target, "", unix.MS_BIND|unix.MS_REC, ""))
	})
	if got.Sysctl != "fs.mount-max" || got.Top.Path != dir || got.Top.Used < got.Used*9/10 {
		t.Errorf("got %+v", got)
	}
}

// The test's own cgroup of v2 stands in for the root of the host's.
func TestTheKernelsLimitOnCgroups(t *testing.T) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup2"))
	if err != nil || len(mounts) == 0 {
		t.Fatalf("cgroup v2 is not mounted: %v", err)
	}
	root := filepath.Join(mounts[0].Mountpoint, "nodesleuth-test-"+strconv.Itoa(os.Getpid()))
	mkdir := func(path string) error {
		err := os.Mkdir(filepath.Join(root, path), 0o755)
		if err == nil {
			t.Cleanup(func() { must(t, os.Remove(filepath.Join(root, path))) })
		}
		return err
	}
	const pod = "kubepods/pod" + podUID
	must(t, errors.Join(mkdir(""), mkdir("kubepods"), mkdir(pod)))
	must(t, os.WriteFile(filepath.Join(root, "kubepods/cgroup.max.descendants"), []byte("16"), 0))
	env := &probe.Env{HostRoot: t.TempDir()}
	must(t, os.MkdirAll(filepath.Join(env.SysDir(), "fs"), 0o755))
	must(t, os.Symlink(root, filepath.Join(env.SysDir(), "fs/cgroup")))

	got := useUp(t, env, facts.CgroupLimit, unix.EAGAIN, func(i int) error { return mkdir(pod + "/" + strconv.Itoa(i)) })
	if got.File != "/sys/fs/cgroup/kubepods/cgroup.max.descendants" || got.Max != 16 || got.Used != 16 || got.Top.PodDirUID != podUID || got.Top.Used != 15 {
		t.Errorf("got %+v", got)
	}
}
