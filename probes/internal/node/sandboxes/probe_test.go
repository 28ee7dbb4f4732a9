package sandboxes

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

const (
	uid      = "0a1b2c3d-0000-4000-8000-000000000001"
	slice    = "kubepods-burstable-pod0a1b2c3d_0000_4000_8000_000000000001.slice"
	inSlices = "kubepods.slice/kubepods-burstable.slice/" + slice
	stray    = "system.slice/" + slice + ":cri-containerd:aa"
	all      = "cpuset cpu io memory pids"
)

var booted = time.Unix(1900000000, 0)

func at(seconds int) time.Time { return booted.Add(time.Duration(seconds) * time.Second) }

// host is a written /proc, /sys and kubelet directory. Two of its pods were stopped at 80 s.
type host struct {
	tb    testing.TB
	root  string
	probe *Probe
	pods  []facts.Pod
}

func newHost(tb testing.TB) *host {
	h := &host{tb: tb, root: tb.TempDir()}
	h.probe = NewProbe(&probe.Env{HostRoot: h.root, Node: facts.Node{Booted: booted}})
	h.write("proc/stat", fmt.Sprintln("btime", booted.Unix()))
	for _, uid := range []string{uid, "other"} {
		h.pods = append(h.pods, facts.Pod{DirUID: uid, State: facts.PodStarted, Stops: []facts.Stop{{Container: "app", Started: at(42), Finished: at(80)}}})
	}
	return h
}

func (h *host) must(err error) {
	h.tb.Helper()
	if err != nil {
		h.tb.Fatal(err)
	}
}

func (h *host) write(name, content string) string {
	path := filepath.Join(h.root, name)
	h.must(os.MkdirAll(filepath.Dir(path), 0o755))
	h.must(os.WriteFile(path, []byte(content), 0o644))
	return path
}

func (h *host) unified() {
	h.write("sys/fs/cgroup/cgroup.procs", "")
	h.write("sys/fs/cgroup/cgroup.controllers", all)
}

const (
	sandboxMounts   = "1 0 0:1 / / ro - overlay overlay ro\n"
	containerMounts = sandboxMounts + "2 1 8:1 /var/lib/kubelet/pods/" + uid + "/etc-hosts /etc/hosts rw - ext4 /dev/sda1 rw\n"
)

func (h *host) process(group string, pid, started int, mounts string) {
	h.write("sys/fs/cgroup/"+group+"/cgroup.procs", fmt.Sprintln(pid))
	h.write(fmt.Sprint("proc/", pid, "/stat"), fmt.Sprintf("%d (pause) S%s %d%s\n", pid, strings.Repeat(" 0", 18), started*100, strings.Repeat(" 0", 30)))
	h.write(fmt.Sprint("proc/", pid, "/mountinfo"), mounts)
}

// observed is the facts with their health.
type observed struct {
	facts.Runtime
	Health facts.Health
}

func (h *host) sample(now int, reported bool) observed {
	h.probe.env.Targets.Cgroups = func(*facts.Snapshot) bool { return reported }
	snapshot := facts.Snapshot{Pods: facts.Pods{Items: h.pods}, Mounts: facts.Mounts{Root: h.root, Dir: "/kubelet"}}
	health := h.probe.Observe(&snapshot, at(now))
	return observed{snapshot.Runtime, health}
}

func (h *host) observe(now int) facts.Sandboxes {
	h.tb.Helper()
	got := h.sample(now, false)
	if !got.Health.Working {
		h.tb.Fatal(got.Health.Failure)
	}
	return got.Sandboxes[uid]
}

func TestLayouts(t *testing.T) {
	found := facts.Sandboxes{Started: []time.Time{at(81)}, Alive: true}
	for name, test := range map[string]struct {
		build func(*host)
		want  facts.Sandboxes
	}{
		"v2, systemd": {func(h *host) {
			h.unified()
			h.write("sys/fs/cgroup/"+inSlices+"/cgroup.controllers", all)
			h.process(inSlices+"/cri-containerd-aa.scope", 20, 81, sandboxMounts)
			h.process(inSlices+"/cri-containerd-bb.scope", 10, 90, containerMounts)
		}, found},
		"v1, cgroupfs": {func(h *host) {
			h.write("sys/fs/cgroup/memory/cgroup.procs", "")
			h.process("memory/kubepods/burstable/pod"+uid+"/aa", 20, 81, sandboxMounts)
		}, found},
		"v2, mismatch": {func(h *host) {
			h.unified()
			h.write("sys/fs/cgroup/"+inSlices+"/cgroup.controllers", "cpu memory pids")
			h.process(stray, 20, 81, sandboxMounts)
		}, facts.Sandboxes{Started: found.Started, Alive: true, LostControllers: []string{"cpuset"}}},
		"CRI-O, with no process for the sandbox": {func(h *host) {
			h.unified()
			h.process(inSlices+"/crio-conmon-bb.scope", 9, 89, sandboxMounts)
			h.process(inSlices+"/crio-bb.scope/container", 10, 90, containerMounts)
		}, facts.Sandboxes{}},
		"another pod's nested cluster": {func(h *host) {
			h.unified()
			h.process("kubepods/pod"+strings.Repeat("f", 32)+"/aa/"+stray, 20, 81, sandboxMounts)
		}, facts.Sandboxes{}},
	} {
		h := newHost(t)
		test.build(h)
		test.want.Runs = map[string][]time.Time{"app": {at(42)}}
		if diff := cmp.Diff(test.want, h.observe(100)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestFollowsReplacements(t *testing.T) {
	h := newHost(t)
	h.unified()
	h.process(inSlices+"/aa", 20, 81, sandboxMounts)
	h.observe(85)
	h.must(os.RemoveAll(h.root + "/proc/20"))
	if got := h.observe(89); got.Alive || len(got.Started) != 1 {
		t.Errorf("after its death, got %+v", got)
	}
	h.process(inSlices+"/aa", 20, 91, sandboxMounts)
	h.observe(93)
	if got := h.observe(200); !got.Alive || !cmp.Equal(got.Started, []time.Time{at(81), at(91)}) {
		t.Errorf("got %+v", got)
	}
	if got := h.observe(1000); got.Runs != nil {
		t.Errorf("long after the stop, got %+v", got)
	}
}

func TestRunsOfThisBoot(t *testing.T) {
	h := newHost(t)
	h.unified()
	for _, made := range []int{-500, 10, 41, 95} {
		h.must(os.Chtimes(h.write(fmt.Sprint("kubelet/pods/", uid, "/containers/app/", made), ""), at(made), at(made)))
	}
	if got := h.observe(100).Runs["app"]; !cmp.Equal(got, []time.Time{at(10), at(42)}) {
		t.Errorf("got %v", got)
	}
}

func TestWithoutCgroups(t *testing.T) {
	h := newHost(t)
	if health := h.sample(100, false).Health; !strings.Contains(health.Failure, "--host-root") {
		t.Errorf("got %+v", health)
	}
	h.unified()
	h.observe(104)
}

func TestTheAgentsPodIsFollowedAlone(t *testing.T) {
	h := newHost(t)
	h.unified()
	h.pods = h.pods[:1]
	h.process(inSlices+"/aa", 20, 81, sandboxMounts)
	if h.observe(85).Alive {
		t.Error("one stopped pod was looked at")
	}
	if h.probe.agentPod = uid; !h.observe(89).Alive {
		t.Error("the agent's pod was not looked at")
	}
}

func TestANewProbeSoonFindsASandboxThatWasBeingMade(t *testing.T) {
	h := newHost(t)
	h.unified()
	h.observe(81)
	h.process(inSlices+"/aa", 20, 82, sandboxMounts)
	if !h.observe(83).Alive {
		t.Error("it did not look again")
	}
}

// The names and controllers are those of a Debian 12 node with containerd 1.6 and SystemdCgroup = false.
func TestStrayCgroups(t *testing.T) {
	h := newHost(t)
	h.pods = nil
	h.write("sys/fs/cgroup/cgroup.procs", "")
	h.write("sys/fs/cgroup/cgroup.controllers", "cpuset cpu io memory hugetlb pids rdma misc")
	h.write("sys/fs/cgroup/"+inSlices+"/cgroup.controllers", "cpu io memory hugetlb pids rdma misc")
	h.process(stray, 20, 81, sandboxMounts)
	want := func(now int, reported bool, cgroups map[string]facts.PodCgroup) {
		t.Helper()
		got := h.sample(now, reported)
		if diff := cmp.Diff(cgroups, got.Cgroups); diff != "" || !got.CgroupV2 {
			t.Errorf("at %d s, with v2 %t (-want +got):\n%s", now, got.CgroupV2, diff)
		}
	}
	want(100, false, map[string]facts.PodCgroup{uid: {Started: at(81), Stray: "/" + stray, LostControllers: []string{"cpuset"}}})

	// Mended, with the old cgroup left behind.
	h.write("sys/fs/cgroup/"+stray+"/cgroup.procs", "")
	h.write("sys/fs/cgroup/"+inSlices+"/cgroup.controllers", "cpuset cpu io memory hugetlb pids rdma misc")
	h.process(inSlices+"/cri-containerd-bb.scope", 30, 105, sandboxMounts)
	want(110, true, map[string]facts.PodCgroup{uid: {Started: at(105)}})
	want(114, false, nil)

	// At rest it does not look, until a container has ended.
	h.process(stray, 40, 120, sandboxMounts)
	want(200, false, nil)
	h.pods = []facts.Pod{{DirUID: uid, Stops: []facts.Stop{{Finished: at(201)}}}}
	want(204, false, map[string]facts.PodCgroup{uid: {Started: at(105), Stray: "/" + stray}})
}

func TestPodOfMounts(t *testing.T) {
	const file = "/" + uid + "/containers/nodesleuth/5c1f09ab"
	for mounts, want := range map[string]string{
		"9 1 254:0 /var/lib/kubelet/pods" + file + " /dev/termination-log rw - ext4 /dev/vda rw\n": uid,
		"9 1 254:0 " + file + " /dev/termination-log rw - ext4 /dev/vdb rw\n":                      uid,
		"9 1 254:0 /var/lib/kubelet/pods" + file + " /mnt rw - ext4 /dev/vda rw\n":                 "",
		sandboxMounts: "",
	} {
		if got := podOfMounts(mounts); got != want {
			t.Errorf("got %q for %s", got, mounts)
		}
	}
}
