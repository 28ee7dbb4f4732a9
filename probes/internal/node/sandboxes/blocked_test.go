package sandboxes

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

var sandboxID = strings.Repeat("ab", 32)

// task is a process with one thread.
type task struct {
	pid, parent, wakes, tracer   int
	name, state, args            string
	inContainer, killed, exiting bool
}

func (h *host) run(tasks ...task) {
	for _, t := range tasks {
		pids, pending, memory := fmt.Sprint(t.pid), 0, "VmSize:\t1 kB\n"
		if t.inContainer {
			pids += "\t1"
		}
		if t.killed {
			pending = 1 << (unix.SIGKILL - 1)
		}
		if t.exiting || t.state == "Z" {
			memory = ""
		}
		status := fmt.Sprintf("Name:\t%s\nState:\t%s (x)\nPPid:\t%d\nTracerPid:\t%d\nNSpid:\t%s\n%sThreads:\t1\nShdPnd:\t%016x\nvoluntary_ctxt_switches:\t%d\n",
			t.name, cmp.Or(t.state, "S"), t.parent, t.tracer, pids, memory, pending, t.wakes)
		h.write(fmt.Sprintf("proc/%d/status", t.pid), status)
		h.write(fmt.Sprintf("proc/%d/task/%[1]d/status", t.pid), status)
		h.write(fmt.Sprintf("proc/%d/cmdline", t.pid), strings.ReplaceAll(t.args, " ", "\x00"))
	}
}

// overdueHost has a pod whose grace period ended at 100 s. Its cgroup lists no process, as for an agent without hostPID.
func overdueHost(t *testing.T, tasks ...task) (h *host, observe func(second int) facts.Blocked) {
	h = newHost(t)
	h.unified()
	h.write("sys/fs/cgroup/"+inSlices+"/cri-containerd-"+sandboxID+".scope/cgroup.procs", "")
	h.run(task{pid: 10, parent: 1, name: "containerd-shim", args: "containerd-shim-runc-v2 -id " + sandboxID})
	h.run(tasks...)
	p := NewBlockedProbe(&probe.Env{HostRoot: h.root})
	observe = func(second int) facts.Blocked {
		snapshot := &facts.Snapshot{Mounts: facts.Mounts{Root: h.root}, Pods: facts.Pods{Items: []facts.Pod{{DirUID: uid, State: facts.PodLeaving, DeleteBy: at(100)}}}}
		p.Observe(snapshot, at(second))
		return snapshot.Blocked
	}
	if got := observe(50); got.Shims != nil {
		t.Errorf("it searched during the grace period: %+v", got)
	}
	return h, observe
}

func TestWhatHoldsUpAStop(t *testing.T) {
	app := task{pid: 11, parent: 10, name: "app", inContainer: true}
	for name, test := range map[string]struct {
		tasks []task
		want  string
	}{
		"nothing":                       {[]task{app}, ""},
		"a wait with no SIGKILL":        {[]task{{pid: 11, parent: 10, state: "D", inContainer: true}}, ""},
		"an exit that frees its memory": {[]task{{pid: 11, parent: 10, state: "R", exiting: true}}, ""},
		"an exit that hangs":            {[]task{{pid: 11, parent: 10, state: "D", exiting: true}}, "killed 11"},
		"a child, and not its init":     {[]task{{pid: 11, parent: 10, exiting: true}, {pid: 12, parent: 11, state: "D", killed: true}}, "killed 12"},
		"a process of no pod's":         {[]task{{pid: 12, parent: 1, state: "D", killed: true}}, ""},
		"a stopped shim":                {[]task{{pid: 10, parent: 1, name: "containerd-shim", state: "T", args: "shim -id " + sandboxID}}, "call 10"},
		"conmon":                        {[]task{{pid: 20, parent: 1, name: "conmon", state: "D", args: "conmon -c " + sandboxID}}, "call 20"},
		"another pod's shim":            {[]task{{pid: 20, parent: 1, name: "containerd-shim", state: "T", args: "shim -id " + strings.Repeat("cd", 32)}}, ""},
		"a tenant's namesake":           {[]task{app, {pid: 12, parent: 11, name: "containerd-shim", state: "T", args: sandboxID, inContainer: true}}, ""},
		"a zombie of the shim's":        {[]task{{pid: 11, parent: 10, state: "Z"}}, "call 10"},
		"a zombie that the app traces":  {[]task{app, {pid: 12, parent: 10, state: "Z", tracer: 11}}, ""},
		"a zombie of the app's":         {[]task{app, {pid: 12, parent: 11, state: "Z"}}, ""},
		"a hook of runc's":              {[]task{{pid: 13, parent: 10, name: "runc", args: "runc delete " + sandboxID}, {pid: 14, parent: 13, name: "hook"}}, "call 14 delete"},
		"a shell that someone has open": {[]task{{pid: 13, parent: 1, name: "runc", args: "runc exec " + sandboxID + " ps"}}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			_, observe := overdueHost(t, test.tasks...)
			if got := observe(104); len(got.Killed)+len(got.Calls) > 0 {
				t.Errorf("one search gave %+v", got)
			}
			found, got := observe(108), ""
			for _, killed := range found.Killed {
				got += fmt.Sprint("killed ", killed.PID)
			}
			for _, call := range found.Calls {
				got += strings.TrimSpace(fmt.Sprint("call ", call.PID, " ", call.Command))
			}
			if got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestABlockedProcessIsFollowed(t *testing.T) {
	writer := task{pid: 11, parent: 10, name: "db", state: "D", killed: true, inContainer: true}
	h, observe := overdueHost(t, writer)
	const dir = "proc/11/task/11/"
	h.write(dir+"wchan", "percpu_rwsem_wait")
	h.write(dir+"syscall", fmt.Sprintln(unix.SYS_WRITEV, "0x3 0x10 0x0 0x0 0x0 0x0 0x7ffc 0x7f12"))
	h.write(dir+"fdinfo/3", "mnt_id:\t2\n")
	h.write(dir+"mountinfo", sandboxMounts+"2 1 8:16 / /data rw - ext4 /dev/sdb rw\n")
	h.must(os.Mkdir(filepath.Join(h.root, dir, "fd"), 0o755))
	h.must(os.Symlink("/data/wal", filepath.Join(h.root, dir, "fd/3")))

	observe(104)
	want := facts.BlockedProcess{
		Process: facts.Process{PID: 11, Name: "db"}, PodDirUID: uid, State: "D", Function: "percpu_rwsem_wait", Still: true, Since: at(104), InContainer: true,
		File: "/data/wal", Mount: facts.BlockedMount{Device: facts.DeviceNumber{Major: 8, Minor: 16}, Path: "/data", Type: "ext4", Source: "/dev/sdb"},
	}
	if got := observe(108).Killed; len(got) != 1 || got[0] != want {
		t.Errorf("got %+v", got)
	}
	writer.wakes++
	h.run(writer)
	want.Still, want.Since = false, at(112)
	if got := observe(112).Killed; len(got) != 1 || got[0] != want {
		t.Errorf("after it woke: %+v", got)
	}
}
