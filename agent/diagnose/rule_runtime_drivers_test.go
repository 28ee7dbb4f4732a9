package diagnose

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const strayPath = "/system.slice/kubepods-besteffort-poda8eeaa85_a529_4252_a60d_ebfa350562c1.slice:cri-containerd:554598e2"

// place gives a pod's sandbox a start and a cgroup, on cgroup v2. It adds the pod if there is none.
func (s *scene) place(name string, started int, stray string, lost ...string) {
	if s.Pods.ByDirUID()[ref(name).UID] == nil {
		s.running(name)
	}
	if s.Runtime.Cgroups == nil {
		s.Runtime.Cgroups, s.Runtime.CgroupV2 = map[string]facts.PodCgroup{}, true
	}
	s.Runtime.Cgroups[ref(name).UID] = facts.PodCgroup{Started: at(started), Stray: stray, LostControllers: lost}
}

// The first seconds of a real mismatch, on Debian 12: web ran for a second, and the Guaranteed pod was spared.
func firstKill(s *scene) {
	s.stopped(past{runs: []int{30}, finished: 31, sandboxes: []int{37}}, "web")
	s.place("web", 37, strayPath)
	s.place("sure", 0, strayPath)
}

func TestCgroupDriverMismatch(t *testing.T) {
	everyPod := func(p past) func(*scene) {
		return func(s *scene) {
			threePods(p)(s)
			for _, name := range []string{"a", "b", "c"} {
				s.place(name, p.sandboxes[0], strayPath)
			}
		}
	}
	refuse := func(s *scene) {
		s.log(facts.Signal{Kind: facts.CgroupDriverRefused, Pod: ref("web"), Error: "expected cgroupsPath"}, 0, 125)
	}
	exit := func(s *scene) {
		s.log(facts.Signal{Kind: facts.CgroupDriverRefused, Error: "misconfiguration"}, 0, 125)
	}
	run(t, []example{
		{name: "a slice that the kubelet will reject", now: 5, build: func(s *scene) { s.place("web", 0, strayPath, "cpuset") },
			want: lines("condition CgroupDriverMismatch since 0 web"), says: []string{strayPath, "lacks cpuset", "SystemdCgroup = true"}},
		{name: "the first kill", now: 38, build: firstKill, want: lines("condition CgroupDriverMismatch since 31 web")},
		{name: "churn", now: 110, build: everyPod(churned), want: lines("condition CgroupDriverMismatch since 42 a b c")},

		{name: "it harms nobody", now: 110, build: everyPod(past{runs: []int{0, 42}, finished: 80, sandboxes: []int{-1}})},
		{name: "one event ends every sandbox", now: 110, build: everyPod(past{runs: []int{0}, finished: 80, sandboxes: []int{81}})},
		{name: "one lost sandbox, on cgroup v1", now: 38, build: func(s *scene) { firstKill(s); s.Runtime.CgroupV2 = false }},
		{name: "a pod that can signal its sandbox", now: 38, build: func(s *scene) { firstKill(s); s.Pods.Items[0].SharesProcesses = true }},
		{name: "a tenant's choice of RuntimeClass", now: 38, build: func(s *scene) {
			firstKill(s)
			s.place("web", 37, strayPath, "cpuset")
			s.place("sure", 0, "")
			s.Pods.Items[0].RuntimeClass = "other"
		}},

		{name: "sandboxes refused", now: 130, build: func(s *scene) { s.pod("web"); refuse(s) },
			want: lines("condition CgroupDriverMismatch since 0 web"), says: []string{"expected cgroupsPath"}},
		{name: "the pod has started since", now: 130, build: func(s *scene) { s.pod("web").Stage = facts.PodStarted; refuse(s) }},
		{name: "the kubelet exits", now: 130, build: func(s *scene) { exit(s); s.Runtime.Readiness.NotReady = true },
			want: lines("condition CgroupDriverMismatch since 0"), says: []string{"misconfiguration"}},
		{name: "the log alone", now: 130, build: exit},
	})
}

func TestAMismatchEndsOnlyWhenItIsSeenMended(t *testing.T) {
	const announced, held, ended = "announced", "held", "ended"
	mended := func(s *scene) { firstKill(s); s.place("new", 500, "") }
	for name, test := range map[string]struct {
		build func(*scene)
		want  string
	}{
		"a lull of an hour":                    {firstKill, announced},
		"its victims are gone":                 {func(s *scene) { s.place("sure", 0, strayPath) }, announced},
		"no pod runs, as after a reboot":       {func(*scene) {}, held},
		"only pods from before it are left":    {func(s *scene) { s.place("old", -100, "") }, held},
		"a new pod of another runtime is fine": {func(s *scene) { mended(s); s.Pods.Items[2].RuntimeClass = "other" }, announced},
		"an old pod has yet to be killed":      {func(s *scene) { mended(s); s.place("sure", 0, strayPath, "cpuset") }, held},
		"an old pod is in backoff":             {mended, held},
		"mended, with old pods that run":       {func(s *scene) { mended(s); s.Pods.Items[0].Stops[0].Resumed = at(45) }, ended},
		"mended, with its victims in backoff": {func(s *scene) {
			threePods(past{runs: []int{3000, 3400}, finished: 3500, sandboxes: []int{3501}})(s)
			s.place("a", 3501, "")
		}, ended},
	} {
		s := newScene()
		s.Runtime.Reported.Mismatch = at(31)
		test.build(s)
		got := ended
		for _, f := range Diagnose(&s.Snapshot, at(3600)).Findings {
			if got = announced; f.Tentative {
				got = held
			}
			if f.Reason != CgroupDriverMismatch || !f.Since.Equal(at(31)) {
				t.Errorf("%s: got %+v", name, f)
			}
		}
		if got != test.want {
			t.Errorf("%s: it is %s, not %s", name, got, test.want)
		}
	}
}
