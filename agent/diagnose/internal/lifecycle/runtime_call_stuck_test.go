package lifecycle_test

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var shim = facts.Process{PID: 7, Name: "containerd-shim"}

func stuckCall(edit func(*facts.RuntimeCall)) change {
	return func(s *ruletest.Scene, pod *facts.Pod) {
		call := facts.RuntimeCall{BlockedProcess: facts.BlockedProcess{Process: shim, PodDirUID: pod.DirUID, State: "T", Still: true, Since: ruletest.At(32)}}
		if edit != nil {
			edit(&call)
		}
		s.Blocked.Calls = append(s.Blocked.Calls, call)
	}
}

func TestRuntimeCallStuck(t *testing.T) {
	stopped := sceneOf(overdue, stuckCall(nil))
	runcInit := func(state string, still bool) change {
		return stuckCall(func(c *facts.RuntimeCall) {
			c.Runc, c.Command = facts.Process{PID: 8, Name: "runc"}, "create"
			c.Process, c.State, c.Still, c.InContainer = facts.Process{PID: 9, Name: "runc:[2:INIT]"}, state, still, true
		})
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "it may still answer", Build: stopped, Now: 38},
		{Name: "a shim may be slow on its disk", Build: sceneOf(overdue, stuckCall(func(c *facts.RuntimeCall) { c.State = "D" })), Now: 46},
		{
			Name: "a stopped shim", Build: stopped, Now: 39, Want: ruletest.Lines("event RuntimeCallStuck since 32 a"),
			Contains: []string{"StopContainer for pod shop/a", `"containerd-shim" (pid 7) is stopped`, "kill -CONT 7"},
		},
		{Name: "for two minutes", Build: stopped, Now: 152, Want: ruletest.Lines("condition RuntimeCallStuck since 32 a")},
		{Name: "a long grace period", Build: sceneOf(overdue, deleted(600, false), stuckCall(nil)), Now: 300},
		{
			Name: "a shim that does not reap", Now: 47, Want: ruletest.Lines("event RuntimeCallStuck since 32 a"), Contains: []string{`does not collect the process "app" (pid 9)`},
			Build: sceneOf(overdue, stuckCall(func(c *facts.RuntimeCall) { c.State, c.Unreaped = "S", facts.Process{PID: 9, Name: "app"} })),
		},
		{
			Name: "runc hangs on the sandbox", Build: sceneOf(onNode(1, facts.NetworkUp), runcInit("D", true)), Now: 152,
			Want: ruletest.Lines("condition RuntimeCallStuck since 32 a"), Contains: []string{"RunPodSandbox", `runc create (pid 8) waits for "runc:[2:INIT]" (pid 9)`},
		},
		{
			Name: "runc waits for something in the image", Build: sceneOf(onNode(2, facts.NetworkUp, "app"), runcInit("S", true)), Now: 152,
			Want: ruletest.Lines("pod-event RuntimeCallStuck since 32 a"), Contains: []string{"StartContainer"},
		},
		{Name: "runc sleeps, perhaps for the pod's own process", Now: 152, Want: ruletest.Lines("event RuntimeCallStuck since 32 a"), Build: sceneOf(overdue, stuckCall(func(c *facts.RuntimeCall) {
			c.Runc, c.Command, c.State = c.Process, "delete", "S"
		}))},
		{Name: "runc is slow under a CPU limit", Build: sceneOf(onNode(2, facts.NetworkUp, "app"), runcInit("R", false)), Now: 60},
		{Name: "a pull does not wait for the shim", Build: sceneOf(onNode(1, facts.NetworkUp), stuckCall(nil)), Now: 50},
		{Name: "runc waits for a process that SIGKILL does not end", Build: sceneOf(overdue, stuckCall(nil), unkillable(nil)), Now: 47, Want: ruletest.Lines("event ContainerStopStuck since 32 a")},
		{Name: "a stop times out, and nothing is blocked", Now: 150, Want: ruletest.Lines("event RuntimeCallStuck since 2 a"), Contains: []string{"(pid 7) may not answer"}, Build: func(s *ruletest.Scene) {
			sceneOf(overdue, failing(facts.KillContainer, "context deadline exceeded", 122))(s)
			s.Blocked.Shims = map[string]facts.Process{uid: shim}
		}},
	})
}

func TestShimsThatStallThePLEG(t *testing.T) {
	stalledBy := func(pods ...string) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.Logged(facts.Signal{Kind: facts.PLEGStalled, Stalled: 200 * time.Second}, 20, 200)
			s.Runtime.Readiness = facts.Readiness{NotReady: true, PLEGStalled: true}
			for _, name := range pods {
				pod := s.Pod(name)
				pod.State = facts.PodStarted
				stuckCall(nil)(s, pod)
			}
		}
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "one", Build: stalledBy("a"), Now: 200, Want: ruletest.Lines("condition RuntimeCallStuck since 32 a"), Contains: []string{"(pid 7)", "PLEG"}},
		{Name: "one, and a pod that waits", Build: func(s *ruletest.Scene) { stalledBy("a")(s); s.Pod("new") }, Now: 200, Want: ruletest.Lines("condition RuntimeCallStuck since 32 a new")},
		{Name: "many", Build: stalledBy("a", "b", "c"), Now: 200, Want: ruletest.Lines("condition PLEGUnhealthy since 0"), Contains: []string{"pid 7, state T"}},
		{Name: "the search is not over", Build: func(s *ruletest.Scene) { stalledBy()(s); s.Blocked.Unconfirmed = true }, Now: 200},
	})
}

func TestRuntimeCallStuckInASavedLog(t *testing.T) {
	const header = "E0102 03:00:00.000000      64 log.go:32] "
	ruletest.WantAnalyzed(t, header+`"StopContainer from runtime service failed" err="rpc error: code = DeadlineExceeded desc = context deadline exceeded"`, "RuntimeCallStuck", "time out")
	ruletest.WantAnalyzed(t, header+`RunPodSandbox from runtime service failed: rpc error: code = Unknown desc = failed to create containerd task: context deadline exceeded`, "RuntimeCallStuck")
	for _, other := range []string{
		`MountVolume.SetUp failed for volume "pv-Container" : rpc error: code = DeadlineExceeded desc = context deadline exceeded`,
		`"PullImage from image service failed" err="rpc error: code = DeadlineExceeded desc = context deadline exceeded"`,
	} {
		for _, f := range ruletest.Analyze(t, header+other) {
			if f.Reason == "RuntimeCallStuck" {
				t.Errorf("%s is blamed on a shim", other)
			}
		}
	}
}
