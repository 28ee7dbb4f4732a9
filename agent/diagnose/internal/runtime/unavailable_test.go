package runtime_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/runtime"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const runtimeSocket = "/run/containerd/containerd.sock"

// stopRuntime has the kubelet fail to connect from 0 s until last.
func stopRuntime(s *ruletest.Scene, last int) {
	s.Logged(facts.Signal{Kind: facts.RuntimeRefused, Socket: runtimeSocket, Error: "connect: connection refused"}, 0, last)
	s.Runtime.Socket = facts.RuntimeSocket{Path: runtimeSocket, Closed: true}
}

func TestContainerRuntimeUnavailable(t *testing.T) {
	silent := func(s *ruletest.Scene) {
		s.Logged(facts.Signal{Kind: facts.RuntimeDown, Error: "container runtime is down"}, 0, 130)
	}
	unread := func(freeze facts.Freeze) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.Runtime.Stall = facts.RuntimeStall{Since: ruletest.Start, Socket: runtimeSocket, Process: facts.Process{PID: 9, Name: "containerd"}, Freeze: freeze}
		}
	}
	frozen, event := unread(facts.Freeze{Signal: true}), ruletest.Lines("event ContainerRuntimeUnavailable since 0")
	ruletest.Run(t, []ruletest.Example{
		{Name: "frozen for a moment", Build: frozen, Now: 6},
		{Name: "frozen", Build: frozen, Now: 7, Want: event, Contains: []string{`"containerd" (pid 9)`, "kill -CONT 9"}},
		{Name: "starved for a while", Build: unread(facts.Freeze{}), Now: 19},
		{Name: "it reads nothing", Build: unread(facts.Freeze{}), Now: 20, Want: event, Contains: []string{"does not even read the calls on " + runtimeSocket}},
		{Name: "it lasts", Build: frozen, Now: 120, Want: ruletest.Lines("condition ContainerRuntimeUnavailable since 0")},
		{Name: "a new agent", Now: 10, Want: ruletest.Lines("condition ContainerRuntimeUnavailable since -200"), Build: ruletest.With(frozen, func(s *ruletest.Scene) {
			s.Logged(facts.Signal{Kind: facts.RuntimeDown, Error: "container runtime is down"}, -200, 8)
		})},
		{Name: "a restart", Now: 12, Build: func(s *ruletest.Scene) { stopRuntime(s, 12) }},
		{Name: "stopped", Now: 20, Build: func(s *ruletest.Scene) { stopRuntime(s, 20) },
			Want: ruletest.Lines("event ContainerRuntimeUnavailable since 0"), Contains: []string{"nothing listens on " + runtimeSocket, "connection refused"}},
		{Name: "soon after boot", Now: 130, Build: func(s *ruletest.Scene) { stopRuntime(s, 130); s.Node.Booted = ruletest.At(-30) },
			Want: ruletest.Lines("event ContainerRuntimeUnavailable since 0")},
		{Name: "it is the cause of PLEG, the network and a timeout", Now: 200, Build: func(s *ruletest.Scene) {
			s.Pod("new")
			s.Logged(facts.Signal{Kind: facts.VolumeWaitTimedOut, Pod: ruletest.Ref("new"), Unmounted: []string{"data"}}, 123, 123)
			loseNetwork(s, 0, 198)
			stallPLEG(s, 180, 199, 199)
			stopRuntime(s, 200)
			old := s.Pod("old")
			old.State, old.DeleteBy = facts.PodLeaving, ruletest.At(30)
		}, Want: ruletest.Lines("condition ContainerRuntimeUnavailable since 0 new old")},
		{Name: "it is the cause of a volume that stays mounted, and of a driver that is not back", Now: 130, Build: func(s *ruletest.Scene) {
			s.Scanned(s.Leave("old"))
			s.Pods.Items[0].DeleteBy = ruletest.At(1)
			s.Pod("new")
			s.Logged(facts.Signal{Kind: facts.MountFailed, Cause: facts.DriverSocketDead, Pod: ruletest.Ref("new"), Volume: "pv", Driver: "disk.csi"}, 2, 125)
			stopRuntime(s, 130)
		}, Want: ruletest.Lines("condition ContainerRuntimeUnavailable since 0 new old")},
		{Name: "a mount that failed before is its own fault", Now: 130, Build: func(s *ruletest.Scene) {
			s.Pod("db").Admitted = ruletest.At(-60)
			s.Logged(facts.Signal{Kind: facts.MountFailed, Pod: ruletest.Ref("db"), Volume: "pv"}, -60, 100)
			stopRuntime(s, 130)
		}, Want: ruletest.Lines("condition ContainerRuntimeUnavailable since 0", "condition VolumeMountFailed since -60 db")},
		{Name: "the log alone", Now: 130, Build: func(s *ruletest.Scene) { stopRuntime(s, 130); s.Runtime.Socket.Closed = false }},
		{Name: "a kubelet that is slow to connect again", Now: 130, Build: func(s *ruletest.Scene) {
			stopRuntime(s, 130)
			s.Runtime.Socket.Closed, s.Runtime.Readiness.RuntimeDown = false, true
		}, Want: ruletest.Lines("condition ContainerRuntimeUnavailable since 0"), Contains: []string{"fails to connect"}},
		{Name: "frozen", Now: 130, Build: func(s *ruletest.Scene) { silent(s); s.Runtime.Readiness.RuntimeDown = true },
			Want: ruletest.Lines("condition ContainerRuntimeUnavailable since 0"), Contains: []string{"does not answer"}},
		{Name: "frozen, by the log alone", Now: 130, Build: silent},
		{Name: "back, while the Node and PLEG lag", Now: 210, Build: func(s *ruletest.Scene) {
			stopRuntime(s, 200)
			stallPLEG(s, 180, 203, 203)
			s.Logged(facts.Signal{Kind: facts.RuntimeDown}, 30, 202)
			s.Runtime.Socket.Closed, s.Runtime.Readiness.RuntimeDown = false, true
		}},
	})
}

func TestAStoppedKubeletDoesNotEndARuntimeOutage(t *testing.T) {
	for _, stopped := range []bool{true, false} {
		s := ruletest.NewScene()
		stopRuntime(s, 130)
		s.Runtime.KubeletStopped = stopped
		if got := diagnose.Diagnose(&s.Snapshot, ruletest.At(400)).Findings; (len(got) == 1) != stopped {
			t.Errorf("with the kubelet stopped %t, got %+v", stopped, got)
		}
	}
}

func TestWantedChecks(t *testing.T) {
	for name, test := range map[string]struct {
		build  func(*ruletest.Scene)
		node   bool
		socket string
	}{
		"a start":           {func(s *ruletest.Scene) { stallPLEG(s, 40, 60, 0); loseNetwork(s, 58, 60) }, false, ""},
		"a stopped runtime": {func(s *ruletest.Scene) { stopRuntime(s, 60) }, false, runtimeSocket},
		"no network":        {func(s *ruletest.Scene) { loseNetwork(s, 0, 60) }, true, ""},
		"long over":         {func(s *ruletest.Scene) { loseNetwork(s, 0, 20) }, false, ""},
	} {
		s := ruletest.NewScene()
		test.build(s)
		if node, socket := runtime.WantedChecks(s.Log, ruletest.At(60)); node != test.node || socket != test.socket {
			t.Errorf("%s: got %t and %q", name, node, socket)
		}
	}
}
