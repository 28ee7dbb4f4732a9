package volumehealth

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// The files below are as Linux 6.1 wrote them.

const podUID = "5b7da4a5-1d3c-4773-9c2b-b661f2244392"

func (n *node) must(err error) {
	n.tb.Helper()
	if err != nil {
		n.tb.Fatal(err)
	}
}

func (n *node) remove(name string) { n.must(os.RemoveAll(filepath.Join(n.root, name))) }

// mountRemote gives the node's pod a volume on a filesystem of its own.
func (n *node) mountRemote(name, fsType, source string) facts.VolumeMount {
	n.Pods.Items[0].DirUID = podUID
	minor := 48 + len(n.Mounts.Volumes)
	mount := facts.VolumeMount{
		PodDirUID: podUID, Name: name, Path: "/kubelet/pods/" + podUID + "/volumes/kubernetes.io~other/" + name,
		MountID: 300 + minor, Device: facts.DeviceNumber{Minor: minor}, FSType: fsType, Source: source,
	}
	n.Mounts.Volumes = append(n.Mounts.Volumes, mount)
	n.write(mount.Path+"/", "")
	if strings.HasPrefix(fsType, "nfs") || isFUSE(fsType) {
		n.write("sys/class/bdi/"+mount.Device.String(), "")
	} else {
		n.write(fmt.Sprintf("sys/class/bdi/%s-%d", fsType, minor), "")
	}
	return mount
}

// connect writes a live FUSE connection's files in fusectl.
func (n *node) connect(device facts.DeviceNumber, waiting int) {
	n.write(fmt.Sprintf("sys/fs/fuse/connections/%d/waiting", device.Minor), fmt.Sprintln(waiting))
	n.write(fmt.Sprintf("sys/fs/fuse/connections/%d/max_background", device.Minor), "12\n")
}

func (n *node) mountinfo() string {
	table := "26 1 254:0 / / rw,relatime shared:1 - ext4 /dev/vda rw\n"
	for _, m := range n.Mounts.Volumes {
		table += fmt.Sprintf("%d 26 %s / %s rw,relatime shared:96 - %s %s rw\n", m.MountID, m.Device, m.Path, m.FSType, m.Source)
	}
	return table
}

// sleeper is a thread that is asleep in the kernel.
type sleeper struct {
	pid   int
	wchan string
	// call is its system call, on path or else on a file of the mount file. Another user's thread shows none.
	call       int
	path       string
	file       facts.VolumeMount
	otherUser  bool
	inPod      bool
	wakes      int
	hasSIGKILL bool
}

func (s sleeper) dir() string { return fmt.Sprintf("proc/%d/task/%[1]d/", s.pid) }

func (n *node) block(s sleeper) {
	const address = 0xc72fc0
	pending, cgroup := 0, "0::/system.slice/kubelet.service\n"
	if s.hasSIGKILL {
		pending = 1 << (unix.SIGKILL - 1)
	}
	if s.inPod {
		cgroup = "0::/kubepods/besteffort/pod" + podUID + "/0123\n"
	}
	n.write(s.dir()+"status", fmt.Sprintf("Name:\tapp\nState:\tD (disk sleep)\nSigPnd:\t%016x\nShdPnd:\t%016x\nSigBlk:\t%016x\n"+
		"voluntary_ctxt_switches:\t%d\nnonvoluntary_ctxt_switches:\t9\n", pending, 0, 0, 823+s.wakes))
	n.write(s.dir()+"wchan", s.wchan)
	n.write(s.dir()+"cgroup", cgroup)
	n.write(s.dir()+"mountinfo", n.mountinfo())
	n.write(s.dir()+"fdinfo/3", fmt.Sprintf("pos:\t0\nflags:\t0100000\nmnt_id:\t%d\nino:\t2\n", s.file.MountID))
	if s.otherUser {
		return
	}
	args := "0x3 0xc0008d3240"
	if s.call == unix.SYS_NEWFSTATAT {
		args = fmt.Sprintf("0xffffffffffffff9c %#x", address)
	} else if s.path != "" {
		args = fmt.Sprintf("%#x 0xc0008d3240", address)
	}
	n.write(s.dir()+"syscall", fmt.Sprintf("%d %s 0x0 0x0 0x0 0x0 0xc0008d31c8 0x40714e\n", s.call, args))
	memory, err := os.Create(filepath.Join(n.root, s.dir(), "mem"))
	n.must(err)
	_, err = memory.WriteAt([]byte(s.path+"\x00"), address)
	n.must(err)
	n.must(memory.Close())
}

// wake answers the thread, which goes on to wait for other things.
func (n *node) wake(s sleeper) {
	s.wchan, s.call, s.wakes = "futex_wait_queue", unix.SYS_FUTEX, s.wakes+20
	n.block(s)
}

func (n *node) exit(pid int) { n.remove(fmt.Sprint("proc/", pid)) }

// serve starts a FUSE daemon. Only from Linux 6.16 does its descriptor name the connection.
func (n *node) serve(pid int, fdinfo string, args ...string) {
	dir := fmt.Sprint("proc/", pid)
	n.write(dir+"/fdinfo/3", "pos:\t0\nflags:\t02100002\nmnt_id:\t25\nino:\t170\n"+fdinfo)
	n.write(dir+"/cmdline", strings.Join(args, "\x00")+"\x00")
	n.write(dir+"/mountinfo", n.mountinfo())
	n.write(dir+"/fd/", "")
	n.must(os.Symlink("/dev/fuse", filepath.Join(n.root, dir, "fd/3")))
	n.moveBytes(pid, 1)
}

func (n *node) moveBytes(pid, total int) {
	n.write(fmt.Sprintf("proc/%d/io", pid), fmt.Sprintf("rchar: %d\nwchar: 100\nsyscr: 9\n", total))
}

// run makes the passes of a stretch of time, and returns the last.
func (n *node) run(stretch time.Duration) (got result) {
	for end := n.now.Add(stretch); n.now.Before(end); {
		got = n.pass()
	}
	return got
}

// want takes "MINOR hangs", "MINOR may hang", "MINOR hung" or "MINOR is stale" for each filesystem that is in trouble after a stretch of time.
func (n *node) want(stretch time.Duration, want ...string) {
	n.tb.Helper()
	var got []string
	for _, remote := range n.run(stretch).Remotes {
		switch {
		case !remote.AbortedSince.IsZero(), len(remote.Stale) > 0:
			got = append(got, fmt.Sprint(remote.Device.Minor, " is stale"))
		case n.now.Sub(remote.SilentSince) < facts.HungAfter:
		case remote.Dormant:
			got = append(got, fmt.Sprint(remote.Device.Minor, " hung"))
		case remote.Unsure:
			got = append(got, fmt.Sprint(remote.Device.Minor, " may hang"))
		default:
			got = append(got, fmt.Sprint(remote.Device.Minor, " hangs"))
		}
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		n.tb.Errorf("got %q, want %q", got, want)
	}
}
