package diagnose

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const runtimeSocket = "/run/containerd/containerd.sock"

// stopRuntime has the kubelet fail to connect from 0 s until last.
func (s *scene) stopRuntime(last int) {
	s.log(facts.Signal{Kind: facts.RuntimeRefused, Socket: runtimeSocket, Error: "connect: connection refused"}, 0, last)
	s.Runtime.Socket = facts.RuntimeSocket{Path: runtimeSocket, Closed: true}
}

func (s *scene) stallPLEG(first, last, stalled int) {
	s.log(facts.Signal{Kind: facts.PLEGStalled, Stalled: time.Duration(stalled) * time.Second}, first, last)
	s.Runtime.Readiness.NotReady, s.Runtime.Readiness.PLEGStalled = true, true
}

func (s *scene) loseNetwork(first, last int) {
	s.log(facts.Signal{Kind: facts.NetworkNotReady}, first, last)
	s.Runtime.Readiness.NotReady, s.Runtime.Readiness.NetworkNotReady = true, true
	s.Runtime.Readiness.Message = "cni plugin not initialized"
}

func TestContainerRuntimeUnavailable(t *testing.T) {
	silent := func(s *scene) {
		s.log(facts.Signal{Kind: facts.RuntimeDown, Error: "container runtime is down"}, 0, 130)
	}
	run(t, []example{
		{name: "a restart", now: 12, build: func(s *scene) { s.stopRuntime(12) }},
		{name: "stopped", now: 20, build: func(s *scene) { s.stopRuntime(20) },
			want: lines("event ContainerRuntimeUnavailable since 0"), says: []string{"nothing listens on " + runtimeSocket, "connection refused"}},
		{name: "soon after boot", now: 130, build: func(s *scene) { s.stopRuntime(130); s.Node.Booted = at(-30) },
			want: lines("event ContainerRuntimeUnavailable since 0")},
		{name: "it is the cause of PLEG, the network and a timeout", now: 200, build: func(s *scene) {
			s.pod("new")
			s.log(facts.Signal{Kind: facts.VolumeWaitTimedOut, Pod: ref("new"), Unmounted: []string{"data"}}, 123, 123)
			s.loseNetwork(0, 198)
			s.stallPLEG(180, 199, 199)
			s.stopRuntime(200)
			old := s.pod("old")
			old.Stage, old.DeleteBy = facts.PodLeaving, at(30)
		}, want: lines("condition ContainerRuntimeUnavailable since 0 new old")},
		{name: "it is the cause of a volume that stays mounted, and of a driver that is not back", now: 130, build: func(s *scene) {
			s.scanned(s.leave("old"))
			s.Pods.Items[0].DeleteBy = at(1)
			s.pod("new")
			s.log(facts.Signal{Kind: facts.MountFailed, Cause: facts.DriverSocketDead, Pod: ref("new"), Volume: "pv", Driver: "disk.csi"}, 2, 125)
			s.stopRuntime(130)
		}, want: lines("condition ContainerRuntimeUnavailable since 0 new old")},
		{name: "a mount that failed before is its own fault", now: 130, build: func(s *scene) {
			s.pod("db").Admitted = at(-60)
			s.log(facts.Signal{Kind: facts.MountFailed, Pod: ref("db"), Volume: "pv"}, -60, 100)
			s.stopRuntime(130)
		}, want: lines("condition ContainerRuntimeUnavailable since 0", "condition VolumeMountFailed since -60 db")},
		{name: "the log alone", now: 130, build: func(s *scene) { s.stopRuntime(130); s.Runtime.Socket.Closed = false }},
		{name: "a kubelet that is slow to connect again", now: 130, build: func(s *scene) {
			s.stopRuntime(130)
			s.Runtime.Socket.Closed, s.Runtime.Readiness.RuntimeDown = false, true
		}, want: lines("condition ContainerRuntimeUnavailable since 0"), says: []string{"fails to connect"}},
		{name: "frozen", now: 130, build: func(s *scene) { silent(s); s.Runtime.Readiness.RuntimeDown = true },
			want: lines("condition ContainerRuntimeUnavailable since 0"), says: []string{"does not answer"}},
		{name: "frozen, by the log alone", now: 130, build: silent},
		{name: "back, while the Node and PLEG lag", now: 210, build: func(s *scene) {
			s.stopRuntime(200)
			s.stallPLEG(180, 203, 203)
			s.log(facts.Signal{Kind: facts.RuntimeDown}, 30, 202)
			s.Runtime.Socket.Closed, s.Runtime.Readiness.RuntimeDown = false, true
		}},
	})
}

func TestAStoppedKubeletDoesNotEndARuntimeOutage(t *testing.T) {
	for _, stopped := range []bool{true, false} {
		s := newScene()
		s.stopRuntime(130)
		s.Runtime.KubeletStopped = stopped
		if got := Diagnose(&s.Snapshot, at(400)).Findings; (len(got) == 1) != stopped {
			t.Errorf("with the kubelet stopped %t, got %+v", stopped, got)
		}
	}
}

func TestPLEGUnhealthy(t *testing.T) {
	run(t, []example{
		{name: "stalled", now: 195, build: func(s *scene) {
			s.log(facts.Signal{Kind: facts.RelistFailed, Error: "message larger than max"}, 0, 194)
			s.stallPLEG(180, 194, 194)
			s.pod("new")
		}, want: lines("condition PLEGUnhealthy since 0 new"), says: []string{"message larger than max"}},
		{name: "one slow relist", now: 184, build: func(s *scene) { s.stallPLEG(180, 183, 183) }},
		{name: "the log alone", now: 195, build: func(s *scene) { s.stallPLEG(180, 194, 194); s.Runtime.Readiness = facts.Readiness{} }},
		{name: "recovered", now: 220, build: func(s *scene) { s.stallPLEG(180, 200, 200) }},
		{name: "a slow start", now: 40, build: func(s *scene) { s.stallPLEG(0, 40, 0) }},
		{name: "no relist since the start", now: 130, build: func(s *scene) { s.stallPLEG(0, 130, 0) }, want: lines("condition PLEGUnhealthy since 0")},
	})
}

func TestNetworkPluginNotReady(t *testing.T) {
	run(t, []example{
		{name: "no configuration", now: 130, build: func(s *scene) { s.loseNetwork(0, 128); s.pod("web"); s.pod("proxy").HostNetwork = true },
			want: lines("condition NetworkPluginNotReady since 0 web"), says: []string{"cni plugin not initialized"}},
		{name: "the log alone", now: 130, build: func(s *scene) { s.loseNetwork(0, 128); s.Runtime.Readiness = facts.Readiness{} }},
		{name: "a rollout of the plugin", now: 16, build: func(s *scene) { s.loseNetwork(0, 15) }},
		{name: "recovered", now: 150, build: func(s *scene) { s.loseNetwork(0, 128) }},
		{name: "a new node", now: 200, build: func(s *scene) { s.loseNetwork(0, 200); s.Node.Booted = at(-30) }},
		{name: "a new node that never gets one", now: 280, build: func(s *scene) { s.loseNetwork(0, 280); s.Node.Booted = at(-30) },
			want: lines("condition NetworkPluginNotReady since 0")},
	})
}

func TestRuntimeDoubts(t *testing.T) {
	for name, test := range map[string]struct {
		build  func(*scene)
		node   bool
		socket string
	}{
		"a start":           {func(s *scene) { s.stallPLEG(40, 60, 0); s.loseNetwork(58, 60) }, false, ""},
		"a stopped runtime": {func(s *scene) { s.stopRuntime(60) }, false, runtimeSocket},
		"no network":        {func(s *scene) { s.loseNetwork(0, 60) }, true, ""},
		"long over":         {func(s *scene) { s.loseNetwork(0, 20) }, false, ""},
	} {
		s := newScene()
		test.build(s)
		if node, socket := RuntimeDoubts(s.Log, at(60)); node != test.node || socket != test.socket {
			t.Errorf("%s: got %t and %q", name, node, socket)
		}
	}
}
