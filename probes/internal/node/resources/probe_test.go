package resources

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

const (
	podUID    = "0f8fad5b-d9cb-469f-a165-70867728950e"
	podSlice  = "sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod0f8fad5b_d9cb_469f_a165_70867728950e.slice"
	unitGroup = "sys/fs/cgroup/system.slice/containerd.service"
)

// fakeHost has cgroup v2, containerd as pid 9, and java as pid 77 in a pod. No limit is near.
func fakeHost(t *testing.T, changes map[string]string) *probe.Env {
	t.Helper()
	files := map[string]string{
		"proc/loadavg": "0.1 0.1 0.1 2/900 77", "proc/sys/kernel/pid_max": "32768", "proc/sys/kernel/threads-max": "200000",
		"proc/sys/fs/file-nr": "2000\t0\t100000", "proc/sys/fs/mount-max": "100000",
		"proc/sys/fs/inotify/max_user_instances": "128", "proc/sys/fs/inotify/max_user_watches": "8192",
		"proc/1/mountinfo": "1 0 8:1 / / rw - ext4 /dev/sda1 rw", "proc/1/cgroup": "0::/../../../init.scope",

		"proc/9/comm": "containerd", "proc/9/status": "Uid:\t0\t0\t0\t0\nThreads:\t20", "proc/9/cgroup": "0::/../../../system.slice/containerd.service",
		"proc/9/limits": "Max open files            1024                 4096                 files",
		"proc/77/comm":  "java", "proc/77/status": "Uid:\t0\t0\t0\t0\nThreads:\t700", "proc/77/cgroup": "0::/" + podSlice + "/app.scope", "proc/77/fd/0": "",
		"proc/78/comm": "sh", "proc/78/status": "Uid:\t0\t0\t0\t0\nThreads:\t1", "proc/78/task/78/children": "77",

		"sys/fs/cgroup/cgroup.stat": "nr_descendants 40\nnr_dying_descendants 70000",
		unitGroup + "/pids.max":     "max", unitGroup + "/pids.current": "100", unitGroup + "/cgroup.procs": "9",
		podSlice + "/pids.max": "701", podSlice + "/pids.current": "701", podSlice + "/app.scope/cgroup.procs": "78\n77",
	}
	maps.Copy(files, changes)
	root := t.TempDir()
	for name, content := range files {
		path := filepath.Join(root, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			must(t, os.Symlink(target, path))
		} else {
			must(t, os.WriteFile(path, []byte(content+"\n"), 0o644))
		}
	}
	return &probe.Env{HostRoot: root}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var allLimits = []facts.LimitKind{facts.PIDLimit, facts.InotifyInstanceLimit, facts.InotifyWatchLimit, facts.DescriptorLimit, facts.MountLimit, facts.CgroupLimit}

func TestLimits(t *testing.T) {
	java := facts.LimitUser{Used: 701, Process: facts.Process{PID: 77, Name: "java"}, PodDirUID: podUID}
	containerd := facts.Process{PID: 9, Name: "containerd"}
	for name, test := range map[string]struct {
		changes map[string]string
		want    []facts.Limit
	}{
		"only a pod is at its limit": {},
		"pid_max": {
			map[string]string{"proc/sys/kernel/pid_max": "920"},
			[]facts.Limit{{Kind: facts.PIDLimit, Sysctl: "kernel.pid_max", Max: 920, Used: 900, Top: java}},
		},
		"threads-max": {
			map[string]string{"proc/sys/kernel/threads-max": "900"},
			[]facts.Limit{{Kind: facts.PIDLimit, Sysctl: "kernel.threads-max", Max: 900, Used: 900, Top: java}},
		},
		"all pods": {
			map[string]string{"sys/fs/cgroup/kubepods.slice/pids.max": "710", "sys/fs/cgroup/kubepods.slice/pids.current": "701"},
			[]facts.Limit{{Kind: facts.PIDLimit, File: "/sys/fs/cgroup/kubepods.slice/pids.max", Max: 710, Used: 701, Top: java}},
		},
		"the runtime's unit": {
			map[string]string{unitGroup + "/pids.max": "100"},
			[]facts.Limit{{Kind: facts.PIDLimit, File: "/" + unitGroup + "/pids.max", Max: 100, Used: 100, Top: facts.LimitUser{Used: 100, Process: containerd, Unit: "containerd.service"}}},
		},
		"another unit": {changes: map[string]string{"sys/fs/cgroup/system.slice/cron.service/pids.max": "5", "sys/fs/cgroup/system.slice/cron.service/pids.current": "5"}},
		"the runtime's descriptors": {
			map[string]string{"proc/9/limits": "Max open files 4 4096 files", "proc/9/fd/0": "-> socket:[1]", "proc/9/fd/1": "-> /var/log/pods/a/0.log", "proc/9/fd/2": "-> /var/log/pods/b/0.log"},
			[]facts.Limit{{Kind: facts.DescriptorLimit, Process: containerd, Max: 4, Used: 3, Top: facts.LimitUser{Used: 2, Path: "/var/log/pods"}}},
		},
		"a pod's process that is named containerd": {changes: map[string]string{"proc/77/comm": "containerd", "proc/77/limits": "Max open files 1 1 files"}},
		"file-max": {
			map[string]string{"proc/sys/fs/file-nr": "99990\t0\t100000"},
			[]facts.Limit{{Kind: facts.DescriptorLimit, Sysctl: "fs.file-max", Max: 100000, Used: 99990, Top: facts.LimitUser{Used: 1, Process: java.Process, PodDirUID: podUID}}},
		},
		"another user's inotify": {changes: map[string]string{
			"proc/sys/fs/inotify/max_user_instances": "2", "proc/77/status": "Uid:\t1000\t1000\t1000\t1000", "proc/77/fd/3": "-> anon_inode:inotify", "proc/77/fd/4": "-> anon_inode:inotify",
		}},
		"an instance that a child has inherited counts once": {
			map[string]string{
				"proc/sys/fs/inotify/max_user_instances": "2", "proc/77/status": "Uid:\t0\t0\t0\t0\nPPid:\t78", "proc/77/fd/3": "-> anon_inode:inotify", "proc/78/fd/3": "-> anon_inode:inotify",
			},
			[]facts.Limit{{Kind: facts.InotifyInstanceLimit, Sysctl: "fs.inotify.max_user_instances", Max: 2, Used: 1, Top: facts.LimitUser{Used: 1, Process: facts.Process{PID: 78, Name: "sh"}}}},
		},
		"a pod's mounts": {
			map[string]string{"proc/sys/fs/mount-max": "8", "proc/1/mountinfo": "1 0 8:1 / / rw - ext4 /dev/sda1 rw" + strings.Repeat("\n2 1 8:1 / /var/lib/kubelet/pods/"+podUID+"/volumes/a rw - ext4 /dev/sda1 rw", 6)},
			[]facts.Limit{{Kind: facts.MountLimit, Sysctl: "fs.mount-max", Max: 8, Used: 7, Top: facts.LimitUser{Used: 6, PodDirUID: podUID, Path: "/var/lib/kubelet/pods/" + podUID}}},
		},
		"memory cgroups in v1": {
			map[string]string{
				"sys/fs/cgroup/cgroup.stat": "", "proc/cgroups": "#subsys_name\thierarchy\tnum_cgroups\tenabled\ncpu\t2\t40\t1\nmemory\t4\t65530\t1",
				"sys/fs/cgroup/memory/user.slice/a/tasks": "", "sys/fs/cgroup/memory/user.slice/b/tasks": "",
			},
			[]facts.Limit{{Kind: facts.CgroupLimit, Max: 65535, Used: 65530, Top: facts.LimitUser{Used: 2, Path: "/sys/fs/cgroup/memory/user.slice"}}},
		},
	} {
		got, err := newHost(fakeHost(t, test.changes), facts.Kubelet{Dir: "/var/lib/kubelet"}).measure(facts.ResourceChecks{Limits: allLimits})
		if diff := cmp.Diff(test.want, got.Limits); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", name, err, diff)
		}
	}
}

func TestDisksAreFoundFromTheMountsAndOnlyLocalOnesAreTouched(t *testing.T) {
	id := strings.Repeat("a", 64)
	for name, test := range map[string]struct {
		mounts string
		want   []string
	}{
		"containerd": {
			"9 1 0:50 / /state/io.containerd.runtime.v2.task/k8s.io/" + id + "/rootfs rw - overlay overlay rw,lowerdir=/l,upperdir=/data/io.containerd.snapshotter.v1.overlayfs/snapshots/7/fs,workdir=/w",
			[]string{"/ /kubelet", "/ /state", "/data /data"},
		},
		"CRI-O": {
			"9 1 0:50 / /data/overlay/" + id + "/merged rw - overlay overlay rw,lowerdir=/l,upperdir=/data/overlay/" + id + "/diff,workdir=/w\n" +
				"10 1 0:51 / /state/overlay-containers/" + id + "/userdata/shm rw - tmpfs shm rw",
			[]string{"/ /kubelet", "/ /state", "/data /data"},
		},
		"no container runs": {"9 1 0:50 / /tmp rw - tmpfs tmpfs rw", []string{"/ /kubelet", "/data /data"}},
	} {
		// The pods' directory is on FUSE, and their logs are behind a link to NFS.
		env := fakeHost(t, map[string]string{
			"proc/1/mountinfo": "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 8:2 / /data rw - xfs /dev/sda2 rw\n3 1 0:40 / /nfs rw - nfs4 server:/ rw\n" +
				"4 1 0:41 / /kubelet/pods rw - fuse.sshfs x rw\n" + test.mounts,
			"proc/1/root/kubelet/pods/a": "", "proc/1/root/nfs/log/pods/a": "", "proc/1/root/data/a": "", "proc/1/root/state/a": "",
			"proc/1/root/var/log": "-> /nfs/log", "proc/1/root/var/lib/containerd": "-> /data",
		})
		disks, err := newHost(env, facts.Kubelet{Dir: "/kubelet"}).disks()
		var got []string
		for _, disk := range disks {
			for _, dir := range disk.Dirs {
				got = append(got, disk.MountPoint+" "+dir.Path)
			}
		}
		if err != nil || !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestRootMayUseTheBlocksThatExt4Reserves(t *testing.T) {
	for free, full := range map[uint64]bool{500000: false, 4096: true} {
		disk := usageOf(&unix.Statfs_t{Type: unix.EXT4_SUPER_MAGIC, Frsize: 4096, Blocks: 10000000, Bfree: free})
		if disk.IsFull() != full || disk.LacksBytes() != full {
			t.Errorf("with %d blocks free, got %+v", free, disk)
		}
	}
}

func TestAShortageIsRememberedUntilThePodsHaveBeenTriedAgain(t *testing.T) {
	start := time.Unix(1e9, 0)
	last := reading{checks: facts.ResourceChecks{Disks: true, Limits: allLimits}}
	for _, step := range []struct {
		at    int
		short bool
		want  string
	}{
		{0, true, "-0-"}, {4, true, "-0-"}, {8, false, "-0-8"}, {12, true, "-0-"}, {16, false, "-0-16"}, {50, false, "-0-16"},
		{60, true, "50-60-"}, {70, false, "50-60-70"}, {400, false, "50-60-70"}, {440, false, "--"},
	} {
		current := facts.Resources{Disks: []facts.NodeDisk{{MountPoint: "/", Bytes: 1 << 30, FreeBytes: 1 << 29}}}
		if step.short {
			current.Disks[0].FreeBytes, current.Limits = 0, []facts.Limit{{Kind: facts.PIDLimit}}
		}
		now := start.Add(time.Duration(step.at) * time.Second)
		last.Resources, last.at = last.withHistory(current, now), now
		seconds := func(at time.Time) string {
			if at.IsZero() {
				return ""
			}
			return fmt.Sprint(at.Sub(start).Seconds())
		}
		disk, limit := last.Disks[0], append(last.Limits, facts.Limit{})[0]
		if got := seconds(disk.After) + "-" + seconds(disk.Since) + "-" + seconds(disk.Eased); got != step.want || limit.Shortage != disk.Shortage {
			t.Errorf("at %d s, got %s and %+v, want %s", step.at, got, limit.Shortage, step.want)
		}
	}
}

func TestTheProbeMeasuresOnlyWhenAsked(t *testing.T) {
	var checks facts.ResourceChecks
	env, woken := fakeHost(t, map[string]string{"proc/sys/kernel/pid_max": "900", "proc/sys/fs/file-nr": "damaged"}), make(chan struct{}, 1)
	env.Wake, env.Targets.Resources = func() { probe.Signal(woken) }, func(*facts.Snapshot, time.Time) facts.ResourceChecks { return checks }
	p := NewProbe(env)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go p.Run(ctx)

	var snapshot facts.Snapshot
	if health := p.Observe(&snapshot, time.Now()); !health.Idle {
		t.Errorf("with nothing to measure, got %+v", health)
	}
	checks.Limits = []facts.LimitKind{facts.PIDLimit}
	if health := p.Observe(&snapshot, time.Now()); !health.WarmingUp() || health.Idle {
		t.Errorf("before the first measurement, got %+v", health)
	}
	<-woken
	if health := p.Observe(&snapshot, time.Now()); !health.Working || len(snapshot.Resources.Limits) != 1 {
		t.Errorf("got %+v and %+v", health, snapshot.Resources)
	}
	checks.Limits = []facts.LimitKind{facts.DescriptorLimit}
	p.Observe(&snapshot, time.Now())
	<-woken
	if health := p.Observe(&snapshot, time.Now()); !strings.Contains(health.Failure, "fs.file-nr") {
		t.Errorf("with a counter that cannot be read, got %+v", health)
	}
	env.Off = map[facts.ProbeName]string{facts.PtraceProbe: "off"}
	if health := p.Observe(&snapshot, time.Now()); !health.Off {
		t.Errorf("without ptrace, got %+v", health)
	}
}

func TestAMeasurementThatHangsFailsTheProbe(t *testing.T) {
	env := &probe.Env{Targets: probe.Targets{Resources: func(*facts.Snapshot, time.Time) facts.ResourceChecks { return facts.ResourceChecks{Disks: true} }}}
	p, now := NewProbe(env), time.Now() // It is not run, so no measurement ends.
	p.Observe(new(facts.Snapshot), now)
	if health := p.Observe(new(facts.Snapshot), now.Add(2*time.Minute)); !strings.Contains(health.Failure, "has not returned") {
		t.Errorf("got %+v", health)
	}
}
