//go:build root

package holders

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/blockdev"
)

// spawn runs shell commands in dir, and leaves the process asleep until the test ends.
func spawn(t *testing.T, dir, script string, wrapper ...string) int {
	t.Helper()
	args := slices.Concat(wrapper, []string{"sh", "-ec", `cd "$0"; ` + script + "; echo ready; read -r _", dir})
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stderr = t.Output()
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = cmd.Wait() // It fails by its last read.
	})
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "ready\n" {
		t.Fatalf("%s: got %q", script, line)
	}
	return cmd.Process.Pid
}

var kernel = blockdev.NewReader("/sys")

// bench is a mount namespace in which an ext4 volume is staged, and published for a pod.
type bench struct {
	t                 *testing.T
	dir, device, proc string
	enter             []string
	staged, published facts.HoldTarget
}

func newBench(t *testing.T) *bench {
	b := &bench{t: t, dir: t.TempDir()}
	pid := spawn(t, b.dir, `mount --make-rshared /; mkdir -p plugins/staged pods/a; mkfs.ext4 -q image 16M >/dev/null
		mount -o loop image plugins/staged; mount --bind plugins/staged pods/a; cp /bin/sh pods/a/sh; mkdir pods/a/sub`, "unshare", "--mount")
	b.proc = fmt.Sprint("/proc/", pid)
	b.enter = []string{"nsenter", "--mount=" + b.proc + "/ns/mnt"}
	table, err := procdir.Dir(b.proc).Mounts()
	must(t, err)
	staged := table.Under(b.dir + "/plugins/staged")
	b.device = staged.Source
	b.staged = facts.HoldTarget{Path: staged.Mountpoint, Device: procdir.DeviceOf(staged), Whole: true}
	b.published = facts.HoldTarget{Path: b.dir + "/pods/a", Device: procdir.DeviceOf(staged)}
	return b
}

func (b *bench) spawn(script string, wrapper ...string) int {
	b.t.Helper()
	return spawn(b.t, b.dir, script, slices.Concat(b.enter, wrapper)...)
}

func byProcess(hold facts.Hold, pid int) string { return fmt.Sprint(hold, " ", pid) }

func (b *bench) want(target facts.HoldTarget, want ...string) {
	b.t.Helper()
	var got []string
	for _, h := range (&scanner{hostRoot: "/", kernel: kernel}).scan(kubeletView{b.proc, b.dir}, []facts.HoldTarget{target})[target].Holders {
		if h.Name != "" {
			got = append(got, h.Name)
		} else {
			got = append(got, byProcess(h.Hold, h.Process.PID))
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		b.t.Errorf("the holders of %+v (-want +got):\n%s", target, diff)
	}
}

func TestHoldersOfAMount(t *testing.T) {
	b := newBench(t)
	// None of these keeps the pod's mount from being unmounted.
	b.spawn("exec 3<plugins/staged/sh")
	b.spawn("true", "unshare", "--mount", "--propagation=slave")
	b.spawn("cd pods/a", "unshare", "--mount")
	b.want(b.published)

	file, inCopy := b.spawn("exec 3<pods/a/sh; cd pods/a"), b.spawn("cd pods/a/sub", "unshare", "--mount", "--propagation=slave")
	program := b.spawn(`exec pods/a/sh -c "echo ready; read -r _"`)
	b.want(b.published, byProcess(facts.OpenFile, file), byProcess(facts.WorkingDirectory, inCopy), byProcess(facts.MappedFile, program))
}

func TestAMountOnTopHolds(t *testing.T) {
	b := newBench(t)
	b.spawn("mount -t tmpfs tmpfs pods/a/sub; cd pods/a/sub")
	b.want(b.published, b.dir+"/pods/a/sub")
}

func TestALoopDeviceHolds(t *testing.T) {
	b := newBench(t)
	// Detaching a loop device that is open only marks it to go when it is closed.
	b.spawn("truncate -s 1M pods/a/disk; loop=$(losetup --find --show pods/a/disk); exec 3<$loop; losetup --detach $loop; echo $loop >loop")
	loop, err := os.ReadFile(b.dir + "/loop")
	must(t, err)
	b.want(b.published, filepath.Base(strings.TrimSpace(string(loop))))
}

func TestHoldersOfADevice(t *testing.T) {
	b := newBench(t)
	b.want(b.staged, b.published.Path)
	b.spawn("umount pods/a")
	b.spawn("true", "unshare", "--mount", "--propagation=slave")
	b.want(b.staged)

	raw, private := b.spawn("exec 3<"+b.device), b.spawn("true", "unshare", "--mount")
	want := []string{byProcess(facts.OpenFile, raw), byProcess(facts.MountNamespace, private)}
	b.want(b.staged, want...)
	b.spawn("umount plugins/staged")
	b.want(b.staged, want...)
}

// Nothing ever answers this FUSE mount, so any call on it would hang the test.
func TestAHungMountDoesNotBlockAScan(t *testing.T) {
	b := newBench(t)
	b.spawn("mkdir pods/hung; exec 3<>/dev/fuse; mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung pods/hung")
	target := facts.HoldTarget{Path: b.dir + "/pods/hung"}
	fd, err := unix.Open(b.proc+"/root"+target.Path, unix.O_PATH|unix.O_CLOEXEC, 0)
	must(t, err)
	defer func() { _ = unix.Close(fd) }()
	b.want(target, byProcess(facts.OpenFile, os.Getpid()))
	if !dirRemains(b.proc+"/root", target.Path) {
		t.Error("its directory was not seen")
	}
}
