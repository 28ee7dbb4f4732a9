package runtime_test

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const strayPath = "/system.slice/kubepods-besteffort-poda8eeaa85_a529_4252_a60d_ebfa350562c1.slice:cri-containerd:554598e2"

// place gives a pod's sandbox a start and a cgroup, on cgroup v2. It adds the pod if there is none.
func place(s *ruletest.Scene, name string, started int, stray string, lost ...string) {
	if s.Pods.ByDirUID()[ruletest.Ref(name).UID] == nil {
		running(s, name)
	}
	if s.Runtime.Cgroups == nil {
		s.Runtime.Cgroups, s.Runtime.CgroupV2 = map[string]facts.PodCgroup{}, true
	}
	s.Runtime.Cgroups[ruletest.Ref(name).UID] = facts.PodCgroup{Started: ruletest.At(started), Stray: stray, LostControllers: lost}
}

// The first seconds of a real mismatch, on Debian 12: web ran for a second, and the Guaranteed pod was spared.
func firstKill(s *ruletest.Scene) {
	stopped(s, past{runs: []int{30}, finished: 31, sandboxes: []int{37}}, "web")
	place(s, "web", 37, strayPath)
	place(s, "sure", 0, strayPath)
}

func TestCgroupDriverMismatch(t *testing.T) {
	everyPod := func(p past) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			threePods(p)(s)
			for _, name := range []string{"a", "b", "c"} {
				place(s, name, p.sandboxes[0], strayPath)
			}
		}
	}
	refuse := func(s *ruletest.Scene) {
		s.Logged(facts.Signal{Kind: facts.CgroupDriverRefused, Pod: ruletest.Ref("web"), Error: "expected cgroupsPath"}, 0, 125)
	}
	exit := func(s *ruletest.Scene) {
		s.Logged(facts.Signal{Kind: facts.CgroupDriverRefused, Error: "misconfiguration"}, 0, 125)
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "a slice that the kubelet will reject", Now: 5, Build: func(s *ruletest.Scene) { place(s, "web", 0, strayPath, "cpuset") },
			Want: ruletest.Lines("condition CgroupDriverMismatch since 0 web"), Contains: []string{strayPath, "lacks cpuset", "SystemdCgroup = true"}},
		{Name: "the first kill", Now: 38, Build: firstKill, Want: ruletest.Lines("condition CgroupDriverMismatch since 31 web")},
		{Name: "churn", Now: 110, Build: everyPod(churned), Want: ruletest.Lines("condition CgroupDriverMismatch since 42 a b c")},

		{Name: "it harms nobody", Now: 110, Build: everyPod(past{runs: []int{0, 42}, finished: 80, sandboxes: []int{-1}})},
		{Name: "one event ends every sandbox", Now: 110, Build: everyPod(past{runs: []int{0}, finished: 80, sandboxes: []int{81}})},
		{Name: "one lost sandbox, on cgroup v1", Now: 38, Build: func(s *ruletest.Scene) { firstKill(s); s.Runtime.CgroupV2 = false }},
		{Name: "a pod that can signal its sandbox", Now: 38, Build: func(s *ruletest.Scene) { firstKill(s); s.Pods.Items[0].SharesProcesses = true }},
		{Name: "a tenant's choice of RuntimeClass", Now: 38, Build: func(s *ruletest.Scene) {
			firstKill(s)
			place(s, "web", 37, strayPath, "cpuset")
			place(s, "sure", 0, "")
			s.Pods.Items[0].RuntimeClass = "other"
		}},

		{Name: "sandboxes refused", Now: 130, Build: func(s *ruletest.Scene) { s.Pod("web"); refuse(s) },
			Want: ruletest.Lines("condition CgroupDriverMismatch since 0 web"), Contains: []string{"expected cgroupsPath"}},
		{Name: "one refusal is enough", Now: 7, Want: ruletest.Lines("event CgroupDriverMismatch since 0 web"), Build: func(s *ruletest.Scene) {
			s.Pod("web")
			s.Logged(facts.Signal{Kind: facts.CgroupDriverRefused, Pod: ruletest.Ref("web")}, 0, 0)
		}},
		{Name: "the pod has started since", Now: 130, Build: func(s *ruletest.Scene) { s.Pod("web").State = facts.PodStarted; refuse(s) }},
		{Name: "the kubelet exits", Now: 130, Build: func(s *ruletest.Scene) { exit(s); s.Runtime.Readiness.NotReady = true },
			Want: ruletest.Lines("condition CgroupDriverMismatch since 0"), Contains: []string{"misconfiguration"}},
		{Name: "the log alone", Now: 130, Build: exit},
	})
}

func TestAMismatchEndsOnlyWhenItIsSeenFixed(t *testing.T) {
	const announced, held, ended = "announced", "held", "ended"
	fixed := func(s *ruletest.Scene) { firstKill(s); place(s, "new", 500, "") }
	for name, test := range map[string]struct {
		build func(*ruletest.Scene)
		want  string
	}{
		"a lull of an hour":                    {firstKill, announced},
		"its victims are gone":                 {func(s *ruletest.Scene) { place(s, "sure", 0, strayPath) }, announced},
		"no pod runs, as after a reboot":       {func(*ruletest.Scene) {}, held},
		"only pods from before it are left":    {func(s *ruletest.Scene) { place(s, "old", -100, "") }, held},
		"a new pod of another runtime is fine": {func(s *ruletest.Scene) { fixed(s); s.Pods.Items[2].RuntimeClass = "other" }, announced},
		"an old pod has yet to be killed":      {func(s *ruletest.Scene) { fixed(s); place(s, "sure", 0, strayPath, "cpuset") }, held},
		"an old pod is in backoff":             {fixed, held},
		"mended, with old pods that run":       {func(s *ruletest.Scene) { fixed(s); s.Pods.Items[0].Stops[0].Resumed = ruletest.At(45) }, ended},
		"mended, with its victims in backoff": {func(s *ruletest.Scene) {
			threePods(past{runs: []int{3000, 3400}, finished: 3500, sandboxes: []int{3501}})(s)
			place(s, "a", 3501, "")
		}, ended},
	} {
		s := ruletest.NewScene()
		s.Reported.Since = map[string]time.Time{"CgroupDriverMismatch": ruletest.At(31)}
		test.build(s)
		got := ended
		for _, f := range diagnose.Diagnose(&s.Snapshot, ruletest.At(3600)).Findings {
			if got = announced; f.Tentative {
				got = held
			}
			if f.Reason != "CgroupDriverMismatch" || !f.Since.Equal(ruletest.At(31)) {
				t.Errorf("%s: got %+v", name, f)
			}
		}
		if got != test.want {
			t.Errorf("%s: it is %s, not %s", name, got, test.want)
		}
	}
}
