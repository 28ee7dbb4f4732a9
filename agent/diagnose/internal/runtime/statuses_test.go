package runtime_test

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestChurnInStatuses(t *testing.T) {
	// A resumed or ready of 0 is none.
	pod := func(name string, started, finished, resumed, ready, earlier, exitCode int) facts.Pod {
		orNever := func(seconds int) time.Time {
			if seconds == 0 {
				return time.Time{}
			}
			return ruletest.At(seconds)
		}
		return facts.Pod{PodRef: ruletest.Ref(name), DirUID: name, State: facts.PodStarted, Admitted: ruletest.At(-9000), SandboxReady: orNever(ready), Stops: []facts.Stop{
			{Container: "app", Started: ruletest.At(started), Finished: ruletest.At(finished), Resumed: orNever(resumed), Earlier: earlier, ExitCode: exitCode},
		}}
	}
	three := func(started, finished, resumed, ready, earlier, exitCode int, more ...facts.Pod) facts.Statuses {
		s := facts.Statuses{Ready: ruletest.At(-5000), Pods: more}
		for _, name := range []string{"a", "b", "c"} {
			s.Pods = append(s.Pods, pod(name, started, finished, resumed, ready, earlier, exitCode))
		}
		return s
	}
	with := func(s facts.Statuses, change func(*facts.Statuses)) facts.Statuses { change(&s); return s }
	lost := func(first, last int) func(*facts.Statuses) {
		return func(s *facts.Statuses) {
			for _, pod := range s.Pods {
				s.Losses = append(s.Losses, facts.Series{Signal: facts.Signal{Kind: facts.SandboxLost, Time: ruletest.At(last), Pod: facts.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: pod.DirUID}}, First: ruletest.At(first)})
			}
		}
	}
	for name, test := range map[string]struct {
		statuses facts.Statuses
		want     bool
	}{
		// These are the statuses of a real mismatch of cgroup drivers, 80 s after its first kill.
		"recorded": {facts.Statuses{Ready: ruletest.At(-5000), Pods: []facts.Pod{
			pod("web", 59, 62, 94, 78, 2, 143), pod("cache", 30, 31, 60, 62, 1, 143), pod("api", 39, 72, 94, 80, 1, 137),
			{PodRef: ruletest.Ref("sure"), DirUID: "sure", State: facts.PodStarted, Admitted: ruletest.At(-25), SandboxReady: ruletest.At(15)},
		}}, true},
		"a kill every 20 s, and an agent that cannot start": {three(62, 80, 0, 101, 3, 0, pod("agent", -4000, 1, 0, 101, 0, 0)), true},
		"before 1.29, with the agent among them":            {with(three(62, 80, 0, 0, 3, 0), func(s *facts.Statuses) { s.AgentPod = "a" }), true},
		"before 1.29, with the kubelet's Events":            {with(three(62, 80, 0, 0, 3, 0), lost(20, 100)), true},
		"the same, in a node's first minute": {with(with(three(62, 80, 0, 0, 3, 0), lost(20, 100)), func(s *facts.Statuses) {
			s.Ready = ruletest.At(10)
			for i := range s.Pods {
				s.Pods[i].Admitted = ruletest.At(15)
			}
		}), true},

		"pods that exit and one event, before 1.29":   {with(three(62, 80, 0, 0, 3, 0), lost(81, 81)), false},
		"pods that exit after one event, before 1.29": {with(three(62, 80, 0, 0, 3, 0), lost(20, 21)), false},
		"pods that exit, before 1.29":                 {three(62, 80, 0, 0, 3, 0), false},
		"pods that exit":                              {three(62, 80, 0, -4000, 3, 0), false},
		"one event":                                   {three(-4000, 80, 82, 82, 0, 0), false},
		"pods that crash, and then it":                {three(62, 70, 0, 81, 3, 1), false},
		"pods that exit, and then it":                 {three(62, 70, 0, 81, 3, 0, pod("steady", -4000, 80, 82, 82, 0, 255)), false},
		"a reboot, and then one event":                {with(three(20, 80, 82, 82, 1, 0), func(s *facts.Statuses) { s.Ready = ruletest.At(10) }), false},
		"the agent has seen it end":                   {with(three(62, 80, 0, 81, 3, 0), func(s *facts.Statuses) { s.Cleared = ruletest.At(90) }), false},
	} {
		cluster := &facts.Cluster{Nodes: map[string]facts.ClusterNode{"n1": {Statuses: &test.statuses}}}
		found := diagnose.Diagnose(&facts.Snapshot{Cluster: cluster}, ruletest.At(110)).Findings
		if got := len(found) > 0; got != test.want || (got && (len(found[0].Pods) != 3 || found[0].Condition() != rule.PodRuntimeProblem)) {
			t.Errorf("%s: got %+v", name, found)
		}
	}
}
