package resources_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	noFork    = "failed to start shim: start failed: fork/exec /usr/bin/containerd-shim-runc-v2: resource temporarily unavailable"
	noWatch   = "inotify_add_watch /sys/fs/cgroup/memory/kubepods: no space left on device"
	noWatcher = "failed to create fsnotify watcher: too many open files"
	noFile    = "failed to start shim: open /run/containerd/x/log: too many open files"
	noMount   = `error mounting "proc" to rootfs at "/proc": mount proc:/proc (via /proc/self/fd/6), flags: 0xe: no space left on device`
	noCgroup  = "mkdir /sys/fs/cgroup/memory/kubepods/pod1f: no space left on device"
)

var (
	java      = facts.LimitUser{Used: 30000, Process: facts.Process{PID: 77, Name: "java"}, PodDirUID: "uid-hog"}
	pidMax    = facts.Limit{Kind: facts.PIDLimit, Sysctl: "kernel.pid_max", Max: 32768, Used: 32760, Top: java}
	watches   = facts.Limit{Kind: facts.InotifyWatchLimit, Sysctl: "fs.inotify.max_user_watches", Max: 32768, Used: 32768, Top: java}
	instances = facts.Limit{Kind: facts.InotifyInstanceLimit, Sysctl: "fs.inotify.max_user_instances", Max: 128, Used: 128, Top: facts.LimitUser{Used: 5, Process: java.Process}}
	ownFiles  = facts.Limit{Kind: facts.DescriptorLimit, Process: facts.Process{PID: 9, Name: "containerd"}, Max: 1024, Used: 1022, Top: facts.LimitUser{Used: 800, Path: "socket"}}
	mounts    = facts.Limit{Kind: facts.MountLimit, Sysctl: "fs.mount-max", Max: 100000, Used: 66000, Top: facts.LimitUser{Used: 65536, PodDirUID: "uid-hog"}}
	cgroups   = facts.Limit{Kind: facts.CgroupLimit, Max: 65535, Used: 65535, Top: facts.LimitUser{Used: 60000, Path: "/sys/fs/cgroup/memory/user.slice"}}
)

// sandboxFails has a running pod named hog, and one whose sandbox fails while the limits are reached.
func sandboxFails(text string, limits ...facts.Limit) func(*ruletest.Scene) {
	return func(s *ruletest.Scene) {
		withDisks(s)
		s.Pod("a")
		s.Pod("hog").State = facts.PodStarted
		s.Mounts.Progress["uid-a"] = facts.PodProgress{Sandbox: true}
		syncFails(s, "a", facts.CreatePodSandbox, text, 0, 15)
		for _, limit := range limits {
			limit.Since = ruletest.At(2)
			s.Resources.Limits = append(s.Resources.Limits, limit)
		}
	}
}

func TestNodeLimitReached(t *testing.T) {
	found, tasksMax, spare := ruletest.Lines("event NodeLimitReached since 0 a"), pidMax, instances
	tasksMax.Sysctl, tasksMax.File, spare.Used = "", "/sys/fs/cgroup/system.slice/containerd.service/pids.max", 122
	allPods := tasksMax
	allPods.File = "/sys/fs/cgroup/kubepods.slice/pids.max"
	all := []facts.Limit{pidMax, watches, instances, mounts, cgroups}
	ruletest.Run(t, []ruletest.Example{
		{Name: "a retry may still work", Build: sandboxFails(noFork, pidMax), Now: 6},
		{Name: "it lasts", Build: sandboxFails(noFork, pidMax), Now: 120, Want: ruletest.Lines("condition NodeLimitReached since 0 a")},
		{
			Name: "pids", Build: sandboxFails(noFork, all...), Now: 20, Want: found,
			Contains: []string{"kernel.pid_max is 32768", `About 90% are used by the cgroup of "java" (pid 77, pod shop/hog)`, "sysctl -w kernel.pid_max=65536"},
		},
		{Name: "a shim dies without a word", Build: sandboxFails("ttrpc: closed: unknown", all...), Now: 20, Want: found, Contains: []string{"kernel.pid_max"}},
		{Name: "a unit's tasks", Build: sandboxFails(noFork, tasksMax), Now: 20, Want: found, Contains: []string{"systemctl set-property containerd.service TasksMax=infinity"}},
		{Name: "all pods' pids", Build: sandboxFails(noFork, allPods), Now: 20, Want: found, Contains: []string{"kubepods.slice/pids.max is 32768", "-p 77 --ppid 77", "podPidsLimit"}},
		{Name: "watches", Build: sandboxFails(noWatch, all...), Now: 20, Want: found, Contains: []string{"fs.inotify.max_user_watches is 32768", `"java"`}},
		{Name: "instances", Build: sandboxFails(noWatcher, all...), Now: 20, Want: found, Contains: []string{"max_user_instances is 128", "No single user"}},
		{
			Name: "descriptors, in the words of inotify", Build: sandboxFails(noWatcher, spare, ownFiles), Now: 20, Want: found,
			Contains: []string{`"containerd" (pid 9) may have 1024`, "About 80% are sockets", "prlimit --pid 9 --nofile=2048"},
		},
		{Name: "one pod's words, with instances to spare", Build: sandboxFails(noWatcher, spare), Now: 130, Want: ruletest.Lines("pod-event NodeLimitReached since 0 a")},
		{Name: "instances, with no word of inotify", Build: sandboxFails("too many open files", instances), Now: 20, Want: found, Contains: []string{"inotify instances"}},
		{Name: "mounts", Build: sandboxFails(noMount, all...), Now: 20, Want: found, Contains: []string{"fs.mount-max is 100000", "those of pod shop/hog"}},
		{Name: "mounts, with no word of them", Build: sandboxFails("failed to create shim task: no space left on device", mounts), Now: 20, Want: found, Contains: []string{"fs.mount-max"}},
		{Name: "cgroups", Build: sandboxFails(noCgroup, all...), Now: 20, Want: found, Contains: []string{"65535 memory cgroups", "under /sys/fs/cgroup/memory/user.slice", "cannot be raised"}},
		{Name: "a limit that has eased", Now: 125, Build: func(s *ruletest.Scene) {
			sandboxFails(noFork, pidMax)(s)
			s.Resources.Limits[0].Eased = ruletest.At(20)
		}},
	})
}

func TestNoLimitIsBlamed(t *testing.T) {
	for name, build := range map[string]func(*ruletest.Scene){
		"the pod is at its own limit": sandboxFails(noFork),
		"another limit is reached":    sandboxFails(noFork, watches),
		"the pod has another error":   sandboxFails("no such runtime", pidMax),
		"a file cannot be opened":     sandboxFails(noFile, instances),
		"a file cannot be written":    sandboxFails(hostsFull, watches, mounts),
		"an image is named after the error": func(s *ruletest.Scene) {
			sandboxFails("", instances)(s)
			s.Log.Series, s.Pods.Items[0].Next = nil, facts.Container{Name: "app", Reason: "InvalidImageName", Message: `couldn't parse image name "too many open files"`}
		},
		"the pod has gone on to another error": func(s *ruletest.Scene) {
			sandboxFails(noFork, pidMax)(s)
			syncFails(s, "a", facts.CreatePodSandbox, "no such runtime", 30, 120)
		},
	} {
		s := ruletest.NewScene()
		build(s)
		if got := reasonsOf(s, 130); slices.Contains(got, "NodeLimitReached") || len(got) == 0 {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAPodIsNotToldWhichOtherPodUsesTheLimit(t *testing.T) {
	for _, build := range []func(*ruletest.Scene){sandboxFails(noFork, pidMax), sandboxFails(noMount, mounts)} {
		s := ruletest.NewScene()
		build(s)
		f := diagnose.Diagnose(&s.Snapshot, ruletest.At(20)).Findings[0]
		if message := ruletest.PodText(f, f.Pods[0]); strings.Contains(message, "hog") || !strings.Contains(f.Summary, "hog") {
			t.Errorf("the pod is told %q, and the Node %q", message, f.Summary)
		}
	}
}

func TestOnlyWhatAnErrorPointsToIsMeasured(t *testing.T) {
	for name, test := range map[string]struct {
		build func(*ruletest.Scene)
		now   int
		want  facts.ResourceChecks
	}{
		"a pod runs":       {func(s *ruletest.Scene) { s.Pod("a").State = facts.PodStarted }, 60, facts.ResourceChecks{}},
		"a pod is new":     {func(s *ruletest.Scene) { s.Pod("a") }, 9, facts.ResourceChecks{}},
		"a pod waits":      {func(s *ruletest.Scene) { s.Pod("a") }, 10, facts.ResourceChecks{Disks: true}},
		"a write fails":    {sandboxFails(hostsFull), 5, facts.ResourceChecks{Disks: true}},
		"a fork fails":     {sandboxFails(noFork), 5, facts.ResourceChecks{Limits: []facts.LimitKind{facts.PIDLimit}}},
		"another error":    {sandboxFails("no such runtime"), 5, facts.ResourceChecks{}},
		"an error is over": {func(s *ruletest.Scene) { syncFails(s, "gone", "", noFork, 0, 0) }, 400, facts.ResourceChecks{}},
	} {
		s := ruletest.NewScene()
		test.build(s)
		if got := diagnose.ResourceChecks(&s.Snapshot, ruletest.At(test.now)); !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestNodeLimitReachedInASavedLog(t *testing.T) {
	const sandbox = "Failed to create pod sandbox: rpc error: code = Unknown desc = "
	for line, limit := range map[string]string{
		`F0102 03:00:00.000000 7 kubelet.go:1] Failed to start cAdvisor ` + noWatch:                                                                                                                                       "inotify watches",
		`E0102 03:00:00.000000 7 file.go:1] "Unable to read config path" err="unable to create inotify for path \"/etc/kubernetes/manifests\": no space left on device"`:                                                  "inotify watches",
		`E0102 03:00:00.000000 7 kubelet.go:1] "Failed to start cAdvisor" err="inotify_init: too many open files"`:                                                                                                        "inotify instances",
		`E0102 03:00:00.000000 7 server.go:1] http: Accept error: accept tcp [::]:10250: accept4: too many open files; retrying in 1s`:                                                                                    "open files",
		`MountVolume.SetUp failed for volume "token" : mount failed: exit status 32 Output: mount: /var/lib/kubelet/pods/1f/volumes/kubernetes.io~projected/token: mount(2) system call failed: No space left on device.`: "mounts",
		`unable to ensure pod container exists: failed to create container for [kubepods pod1f] : mkdir /sys/fs/cgroup/memory/kubepods/pod1f: cannot allocate memory`:                                                     "cgroups",
		sandbox + "runtime/cgo: pthread_create failed: Resource temporarily unavailable":                                                                                                                                  "processes and threads",
		sandbox + "error creating overlay mount to /var/lib/docker/overlay2/1f/merged: no space left on device":                                                                                                           "mounts",
		sandbox + "mount /proc/7/ns/net: failed to mount netns: open /run/netns/x: too many open files in system":                                                                                                         "open files",
		sandbox + noFork:    "processes and threads",
		sandbox + noWatcher: "inotify instances",
		sandbox + noFile:    "open files",
		sandbox + noMount:   "mounts",
		sandbox + noCgroup:  "cgroups",
	} {
		ruletest.WantAnalyzed(t, line, "NodeLimitReached", "a limit on "+limit+" is reached")
	}
}

func TestASavedLogDoesNotBlameTheNodeForWhatMayBeAPodsLimit(t *testing.T) {
	ruletest.WantAnalyzed(t, "Error: runc create failed: unable to start container process: "+noFork, "NodeLimitReached", "the pod's own limit")
	ruletest.WantAnalyzed(t, `MountVolume.SetUp failed for volume "pv-1" : rpc error: code = Internal desc = open /dev/null: too many open files`, "NodeLimitReached", "the CSI driver's own limit")
}

func TestALimitThatEndsTheKubeletIsTheRootCause(t *testing.T) {
	s := ruletest.NewScene()
	s.Runtime.KubeletStopped, s.Resources.Limits = true, []facts.Limit{watches}
	s.Repeats(facts.Signal{Kind: facts.OtherError, Error: "Failed to start cAdvisor: " + noWatch}, 0, 0)
	found := diagnose.Diagnose(&s.Snapshot, ruletest.At(100)).Findings
	if len(found) == 0 || found[0].Reason != "NodeLimitReached" || found[0].Tentative {
		t.Errorf("got %+v", found)
	}
}
