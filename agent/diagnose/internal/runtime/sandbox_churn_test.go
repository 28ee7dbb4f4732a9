package runtime_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// past is what became of a pod, in seconds.
type past struct {
	// runs are its container's starts in this boot. The last ended at finished.
	runs              []int
	finished, resumed int
	// sandboxes are those that the agent has seen.
	sandboxes []int
	change    func(*facts.Pod, *facts.Sandboxes)
}

func times(seconds []int) (all []time.Time) {
	for _, s := range seconds {
		all = append(all, ruletest.At(s))
	}
	return all
}

// stopped gives pods the same past. Each is from before the boot, and in a namespace of its own.
func stopped(s *ruletest.Scene, p past, names ...string) {
	if s.Runtime.Sandboxes == nil {
		s.Runtime.Sandboxes = map[string]facts.Sandboxes{}
	}
	for _, name := range names {
		pod := s.Pod(name)
		pod.Namespace, pod.State, pod.Admitted = name, facts.PodStarted, s.Node.Booted.Add(-time.Hour)
		pod.Stops = []facts.Stop{{Container: "app", Started: ruletest.At(p.runs[len(p.runs)-1]), Finished: ruletest.At(p.finished), Earlier: len(p.runs)}}
		if p.resumed != 0 {
			pod.Stops[0].Resumed = ruletest.At(p.resumed)
		}
		node := facts.Sandboxes{Started: times(p.sandboxes), Alive: len(p.sandboxes) > 0, Runs: map[string][]time.Time{"app": times(p.runs)}}
		if p.change != nil {
			p.change(pod, &node)
		}
		s.Runtime.Sandboxes[pod.DirUID] = node
	}
}

// running adds a pod whose status says that it has run for long.
func running(s *ruletest.Scene, name string) {
	pod := s.Pod(name)
	pod.State, pod.Admitted = facts.PodStarted, ruletest.At(-5000)
}

// addAgent gives the agent's own pod a past.
func addAgent(s *ruletest.Scene, p past) {
	stopped(s, p, "agent")
	s.Runtime.AgentPod = ruletest.Ref("agent").UID
}

func (p past) with(change func(*facts.Pod, *facts.Sandboxes)) past { p.change = change; return p }

func (p past) resumedAt(seconds int) past { p.resumed = seconds; return p }

func threePods(p past) func(*ruletest.Scene) {
	return func(s *ruletest.Scene) { stopped(s, p, "a", "b", "c") }
}

// churned lost a sandbox at 40 s and at 80 s, as an agent that started after that sees it.
var churned = past{runs: []int{0, 42}, finished: 80, sandboxes: []int{81}}

func TestPodSandboxChurn(t *testing.T) {
	raised := ruletest.Lines("condition PodSandboxChurn since 42 a b c")
	bystander := past{runs: []int{-5000}, finished: 80, resumed: 82, sandboxes: []int{81}}
	noProcess := past{runs: []int{0, 42}, finished: 80}
	ruletest.Run(t, []ruletest.Example{
		{Name: "a new agent, just after boot", Now: 110, Build: func(s *ruletest.Scene) { s.Node.Booted = ruletest.At(-30); threePods(churned)(s) },
			Want: raised, Contains: []string{"3 pods (a/a, b/b and c/c)", "It is the node", "ran for 38s and exited 0 at 03:01:20Z", "replaced at 03:01:21Z"}},
		{Name: "seen to happen, whatever other pods show", Now: 110, Build: func(s *ruletest.Scene) {
			threePods(past{runs: []int{0, 42}, finished: 80, sandboxes: []int{41, 81}})(s)
			stopped(s, bystander, "steady")
		}, Want: ruletest.Lines("condition PodSandboxChurn since 41 a b c")},
		{Name: "still in backoff", Now: 350, Build: threePods(churned), Want: raised},
		{Name: "running, but not for long", Now: 180, Build: threePods(churned.resumedAt(100)), Want: raised},
		{Name: "a lull shorter than two of the gaps between losses", Now: 400, Want: ruletest.Lines("condition PodSandboxChurn since 41 a b c"),
			Build: threePods(past{runs: []int{0, 42, 200}, finished: 210, resumed: 250, sandboxes: []int{41, 211}})},
		{Name: "a lull, as a new agent sees it", Now: 400, Want: raised,
			Build: threePods(past{runs: []int{0, 42, 200}, finished: 210, resumed: 250, sandboxes: []int{211}})},
		{Name: "stopped before the condition was cleared", Now: 110, Build: func(s *ruletest.Scene) {
			threePods(churned)(s)
			s.Reported.Cleared = map[string]time.Time{"PodRuntimeProblem": ruletest.At(90)}
		}},
		{Name: "no pod can have run through it", Now: 82, Build: threePods(churned), Want: raised},
		{Name: "a pod that was stopped once and cannot start explains nothing", Now: 110, Want: raised, Build: func(s *ruletest.Scene) {
			threePods(churned)(s)
			stopped(s, past{runs: []int{-5000}, finished: 20, sandboxes: []int{81}}, "imageless")
		}},
		{Name: "recovered", Now: 182, Build: threePods(churned.resumedAt(100))},
		{Name: "a lost controller", Now: 110, Build: threePods(churned.with(func(_ *facts.Pod, n *facts.Sandboxes) { n.LostControllers = []string{"cpuset"} })),
			Want: raised, Contains: []string{"lacks cpuset", "takes controllers"}},
		{Name: "sandboxes with no process, at -v=2", Now: 110, Build: func(s *ruletest.Scene) {
			threePods(noProcess)(s)
			for _, name := range []string{"a", "b", "c"} {
				s.Logged(facts.Signal{Kind: facts.SandboxLost, Pod: facts.PodRef{Namespace: name, Name: name}}, 40, 80)
			}
		}, Want: raised},

		{Name: "crashes, where sandboxes have no process", Now: 110, Build: threePods(noProcess)},
		{Name: "crashes or failed probes, in any number", Now: 110, Build: func(s *ruletest.Scene) {
			for i := range 100 {
				stopped(s, past{runs: []int{0, 20, 42}, finished: 80, sandboxes: []int{-1}}, fmt.Sprint("p", i))
			}
		}},
		{Name: "a crash at once, in a new sandbox", Now: 110, Build: threePods(past{runs: []int{0, 80}, finished: 80, sandboxes: []int{81}})},
		{Name: "one loss each", Now: 110, Build: threePods(past{runs: []int{0}, finished: 80, sandboxes: []int{81}})},
		{Name: "two losses, hours apart", Now: 110, Build: threePods(past{runs: []int{-9000, -5000}, finished: 80, sandboxes: []int{81}})},
		{Name: "crashes, then one loss that was seen", Now: 110, Build: threePods(past{runs: []int{0, 42}, finished: 80, sandboxes: []int{-1, 81}})},
		{Name: "crashes, then one loss that took the agent too", Now: 110, Build: func(s *ruletest.Scene) { threePods(churned)(s); stopped(s, bystander, "agent") }},
		{Name: "crashes, then one loss that no other pod shows yet", Now: 105, Build: func(s *ruletest.Scene) { threePods(churned.resumedAt(82))(s); running(s, "steady") }},
		{Name: "crashes, then one loss after which a steady pod has no sandbox yet", Now: 82, Build: func(s *ruletest.Scene) {
			threePods(churned)(s)
			stopped(s, past{runs: []int{-5000}, finished: 80}, "steady")
		}},
		{Name: "a clock that was set", Now: 110, Build: threePods(past{runs: []int{0, 20}, finished: 30, resumed: 45, sandboxes: []int{81}})},
		{
			Name: "one namespace, and each loss seen", Now: 110, Want: ruletest.Lines("condition PodSandboxChurn since 41 a b c"),
			Build: threePods(past{runs: []int{0, 42}, finished: 80, sandboxes: []int{-1, 41, 81}}.with(func(p *facts.Pod, _ *facts.Sandboxes) { p.Namespace = "shop" })),
		},
		{Name: "one namespace", Now: 110, Build: threePods(churned.with(func(p *facts.Pod, _ *facts.Sandboxes) { p.Namespace = "shop" }))},
		{Name: "two workloads", Now: 110, Build: func(s *ruletest.Scene) {
			threePods(churned.with(func(p *facts.Pod, _ *facts.Sandboxes) { p.Namespace, p.Controller = "shop", "Deployment/web" }))(s)
			stopped(s, churned, "d")
		}},
		{Name: "pods that can signal their sandboxes", Now: 110, Build: threePods(churned.with(func(p *facts.Pod, _ *facts.Sandboxes) { p.SharesProcesses = true }))},
		{Name: "pods that run out of memory", Now: 110, Build: threePods(churned.with(func(p *facts.Pod, _ *facts.Sandboxes) { p.Stops[0].OutOfMemory = true }))},
	})
}

// A new agent must not clear the condition because it looks while the sandboxes are being made.
func TestChurnLastsBetweenSandboxes(t *testing.T) {
	s := ruletest.NewScene()
	threePods(past{runs: []int{0, 42}, finished: 80})(s)
	if got := diagnose.Diagnose(&s.Snapshot, ruletest.At(81)).Findings; len(got) != 1 || got[0].Reason != "PodSandboxChurn" || !got[0].Tentative {
		t.Errorf("got %+v", got)
	}
}

func TestChurnThatStopsTheAgent(t *testing.T) {
	exits := func(code int) func(*facts.Pod, *facts.Sandboxes) {
		return func(p *facts.Pod, _ *facts.Sandboxes) { p.Stops[0].ExitCode = code }
	}
	// A pod that is spared, or is slow to stop, would otherwise be waited for.
	beside := func(agent, others past) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) { addAgent(s, agent); stopped(s, others, "b", "c"); running(s, "steady") }
	}
	between := past{runs: []int{0, 42}, finished: 80}
	raised := ruletest.Lines("condition PodSandboxChurn since 42 agent b c")
	ruletest.Run(t, []ruletest.Example{
		{Name: "a second after the last loss", Now: 82, Build: beside(churned, churned), Want: raised},
		{Name: "while no pod has a sandbox", Now: 82, Build: beside(between, between), Want: raised},
		{Name: "pods that ignore SIGTERM", Now: 82, Want: ruletest.Lines("condition PodSandboxChurn since 42 agent b c"),
			Build: beside(churned, past{runs: []int{-5000}, finished: 70, resumed: 71, change: exits(137)})},

		{Name: "one event, among pods that crash", Now: 82, Build: beside(past{runs: []int{-5000}, finished: 80, sandboxes: []int{81}}, churned)},
		{Name: "an agent that restarted minutes before that event", Now: 82, Build: beside(past{runs: []int{-5000, -200}, finished: 80, sandboxes: []int{81}}, churned)},
		{Name: "an agent that restarted just before it", Now: 82, Build: func(s *ruletest.Scene) {
			beside(churned, churned)(s)
			stopped(s, past{runs: []int{-5000}, finished: 80, sandboxes: []int{81}}, "bystander")
		}},
		{Name: "an agent that crashes, beside pods that do", Now: 110, Build: beside(between.with(exits(2)), between)},
		{Name: "an agent that is killed, beside pods that crash", Now: 110, Build: beside(between.with(exits(137)), between)},
		{Name: "an agent that is stopped, beside pods that crash", Now: 110, Build: beside(between, between.with(exits(1)))},
		{Name: "the agent alone", Now: 110, Build: func(s *ruletest.Scene) { addAgent(s, churned) }},
	})

	s := ruletest.NewScene()
	addAgent(s, churned)
	if _, undecided := diagnose.Diagnose(&s.Snapshot, ruletest.At(110)).ForNewAgent(0); !undecided {
		t.Error("the agent's own restarts would not keep a condition from clearing")
	}
}
