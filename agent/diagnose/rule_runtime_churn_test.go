package diagnose

import (
	"fmt"
	"testing"
	"time"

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
		all = append(all, at(s))
	}
	return all
}

// stopped gives pods the same past. Each is from before the boot, and in a namespace of its own.
func (s *scene) stopped(p past, names ...string) {
	if s.Runtime.Sandboxes == nil {
		s.Runtime.Sandboxes = map[string]facts.Sandboxes{}
	}
	for _, name := range names {
		pod := s.pod(name)
		pod.Namespace, pod.Stage, pod.Admitted = name, facts.PodStarted, s.Node.Booted.Add(-time.Hour)
		pod.Stops = []facts.Stop{{Container: "app", Started: at(p.runs[len(p.runs)-1]), Finished: at(p.finished), Earlier: len(p.runs)}}
		if p.resumed != 0 {
			pod.Stops[0].Resumed = at(p.resumed)
		}
		node := facts.Sandboxes{Started: times(p.sandboxes), Alive: len(p.sandboxes) > 0, Runs: map[string][]time.Time{"app": times(p.runs)}}
		if p.change != nil {
			p.change(pod, &node)
		}
		s.Runtime.Sandboxes[pod.DirUID] = node
	}
}

// running adds a pod whose status says that it has run for long.
func (s *scene) running(name string) {
	pod := s.pod(name)
	pod.Stage, pod.Admitted = facts.PodStarted, at(-5000)
}

// agent gives the agent's own pod a past.
func (s *scene) agent(p past) {
	s.stopped(p, "agent")
	s.Runtime.AgentPod = ref("agent").UID
}

func (p past) with(change func(*facts.Pod, *facts.Sandboxes)) past { p.change = change; return p }

func (p past) resumedAt(seconds int) past { p.resumed = seconds; return p }

func threePods(p past) func(*scene) { return func(s *scene) { s.stopped(p, "a", "b", "c") } }

// churned lost a sandbox at 40 s and at 80 s, as an agent that started after that sees it.
var churned = past{runs: []int{0, 42}, finished: 80, sandboxes: []int{81}}

func TestPodSandboxChurn(t *testing.T) {
	raised := lines("condition PodSandboxChurn since 42 a b c")
	bystander := past{runs: []int{-5000}, finished: 80, resumed: 82, sandboxes: []int{81}}
	noProcess := past{runs: []int{0, 42}, finished: 80}
	run(t, []example{
		{name: "a new agent, just after boot", now: 110, build: func(s *scene) { s.Node.Booted = at(-30); threePods(churned)(s) },
			want: raised, says: []string{"3 pods (a/a, b/b and c/c)", "It is the node", "ran for 38s and exited 0 at 03:01:20Z", "replaced at 03:01:21Z"}},
		{name: "seen to happen, whatever other pods show", now: 110, build: func(s *scene) {
			threePods(past{runs: []int{0, 42}, finished: 80, sandboxes: []int{41, 81}})(s)
			s.stopped(bystander, "steady")
		}, want: lines("condition PodSandboxChurn since 41 a b c")},
		{name: "still in backoff", now: 350, build: threePods(churned), want: raised},
		{name: "running, but not for long", now: 180, build: threePods(churned.resumedAt(100)), want: raised},
		{name: "a lull shorter than two of the gaps between losses", now: 400, want: lines("condition PodSandboxChurn since 41 a b c"),
			build: threePods(past{runs: []int{0, 42, 200}, finished: 210, resumed: 250, sandboxes: []int{41, 211}})},
		{name: "a lull, as a new agent sees it", now: 400, want: raised,
			build: threePods(past{runs: []int{0, 42, 200}, finished: 210, resumed: 250, sandboxes: []int{211}})},
		{name: "stopped before the condition was cleared", now: 110, build: func(s *scene) { threePods(churned)(s); s.Runtime.Reported.Cleared = at(90) }},
		{name: "no pod can have run through it", now: 82, build: threePods(churned), want: raised},
		{name: "a pod that was stopped once and cannot start explains nothing", now: 110, want: raised, build: func(s *scene) {
			threePods(churned)(s)
			s.stopped(past{runs: []int{-5000}, finished: 20, sandboxes: []int{81}}, "imageless")
		}},
		{name: "recovered", now: 182, build: threePods(churned.resumedAt(100))},
		{name: "a lost controller", now: 110, build: threePods(churned.with(func(_ *facts.Pod, n *facts.Sandboxes) { n.LostControllers = []string{"cpuset"} })),
			want: raised, says: []string{"lacks cpuset", "takes controllers"}},
		{name: "sandboxes with no process, at -v=2", now: 110, build: func(s *scene) {
			threePods(noProcess)(s)
			for _, name := range []string{"a", "b", "c"} {
				s.log(facts.Signal{Kind: facts.SandboxLost, Pod: facts.PodRef{Namespace: name, Name: name}}, 40, 80)
			}
		}, want: raised},

		{name: "crashes, where sandboxes have no process", now: 110, build: threePods(noProcess)},
		{name: "crashes or failed probes, in any number", now: 110, build: func(s *scene) {
			for i := range 100 {
				s.stopped(past{runs: []int{0, 20, 42}, finished: 80, sandboxes: []int{-1}}, fmt.Sprint("p", i))
			}
		}},
		{name: "a crash at once, in a new sandbox", now: 110, build: threePods(past{runs: []int{0, 80}, finished: 80, sandboxes: []int{81}})},
		{name: "one loss each", now: 110, build: threePods(past{runs: []int{0}, finished: 80, sandboxes: []int{81}})},
		{name: "two losses, hours apart", now: 110, build: threePods(past{runs: []int{-9000, -5000}, finished: 80, sandboxes: []int{81}})},
		{name: "crashes, then one loss that was seen", now: 110, build: threePods(past{runs: []int{0, 42}, finished: 80, sandboxes: []int{-1, 81}})},
		{name: "crashes, then one loss that took the agent too", now: 110, build: func(s *scene) { threePods(churned)(s); s.stopped(bystander, "agent") }},
		{name: "crashes, then one loss that no other pod shows yet", now: 105, build: func(s *scene) { threePods(churned.resumedAt(82))(s); s.running("steady") }},
		{name: "crashes, then one loss after which a steady pod has no sandbox yet", now: 82, build: func(s *scene) {
			threePods(churned)(s)
			s.stopped(past{runs: []int{-5000}, finished: 80}, "steady")
		}},
		{name: "a clock that was set", now: 110, build: threePods(past{runs: []int{0, 20}, finished: 30, resumed: 45, sandboxes: []int{81}})},
		{
			name: "one namespace, and each loss seen", now: 110, want: lines("condition PodSandboxChurn since 41 a b c"),
			build: threePods(past{runs: []int{0, 42}, finished: 80, sandboxes: []int{-1, 41, 81}}.with(func(p *facts.Pod, _ *facts.Sandboxes) { p.Namespace = "shop" })),
		},
		{name: "one namespace", now: 110, build: threePods(churned.with(func(p *facts.Pod, _ *facts.Sandboxes) { p.Namespace = "shop" }))},
		{name: "two workloads", now: 110, build: func(s *scene) {
			threePods(churned.with(func(p *facts.Pod, _ *facts.Sandboxes) { p.Namespace, p.Controller = "shop", "Deployment/web" }))(s)
			s.stopped(churned, "d")
		}},
		{name: "pods that can signal their sandboxes", now: 110, build: threePods(churned.with(func(p *facts.Pod, _ *facts.Sandboxes) { p.SharesProcesses = true }))},
		{name: "pods that run out of memory", now: 110, build: threePods(churned.with(func(p *facts.Pod, _ *facts.Sandboxes) { p.Stops[0].OutOfMemory = true }))},
	})
}

// A new agent must not clear the condition because it looks while the sandboxes are being made.
func TestChurnLastsBetweenSandboxes(t *testing.T) {
	s := newScene()
	threePods(past{runs: []int{0, 42}, finished: 80})(s)
	if got := Diagnose(&s.Snapshot, at(81)).Findings; len(got) != 1 || got[0].Reason != PodSandboxChurn || !got[0].Tentative {
		t.Errorf("got %+v", got)
	}
}

func TestChurnThatStopsTheAgent(t *testing.T) {
	exits := func(code int) func(*facts.Pod, *facts.Sandboxes) {
		return func(p *facts.Pod, _ *facts.Sandboxes) { p.Stops[0].ExitCode = code }
	}
	// A pod that is spared, or is slow to stop, would otherwise be waited for.
	beside := func(agent, others past) func(*scene) {
		return func(s *scene) { s.agent(agent); s.stopped(others, "b", "c"); s.running("steady") }
	}
	between := past{runs: []int{0, 42}, finished: 80}
	raised := lines("condition PodSandboxChurn since 42 agent b c")
	run(t, []example{
		{name: "a second after the last loss", now: 82, build: beside(churned, churned), want: raised},
		{name: "while no pod has a sandbox", now: 82, build: beside(between, between), want: raised},
		{name: "pods that ignore SIGTERM", now: 82, want: lines("condition PodSandboxChurn since 42 agent b c"),
			build: beside(churned, past{runs: []int{-5000}, finished: 70, resumed: 71, change: exits(137)})},

		{name: "one event, among pods that crash", now: 82, build: beside(past{runs: []int{-5000}, finished: 80, sandboxes: []int{81}}, churned)},
		{name: "an agent that restarted minutes before that event", now: 82, build: beside(past{runs: []int{-5000, -200}, finished: 80, sandboxes: []int{81}}, churned)},
		{name: "an agent that restarted just before it", now: 82, build: func(s *scene) {
			beside(churned, churned)(s)
			s.stopped(past{runs: []int{-5000}, finished: 80, sandboxes: []int{81}}, "bystander")
		}},
		{name: "an agent that crashes, beside pods that do", now: 110, build: beside(between.with(exits(2)), between)},
		{name: "an agent that is killed, beside pods that crash", now: 110, build: beside(between.with(exits(137)), between)},
		{name: "an agent that is stopped, beside pods that crash", now: 110, build: beside(between, between.with(exits(1)))},
		{name: "the agent alone", now: 110, build: func(s *scene) { s.agent(churned) }},
	})

	s := newScene()
	s.agent(churned)
	if !Diagnose(&s.Snapshot, at(110)).SuspectsChurn() {
		t.Error("the agent's own restarts would not keep a condition from clearing")
	}
}
