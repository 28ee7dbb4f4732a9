package container_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// started gives the pod a container app that has run from 0 s, with a process that was started in it at each of the times.
func started(s *ruletest.Scene, execs ...int) *facts.Pod {
	pod := creating(s, "a", "shop:1", 0)
	node := s.Sandboxes[pod.DirUID]
	node.Running, node.Created = 2, []string{"app"}
	for _, second := range execs {
		node.Execs = append(node.Execs, facts.Exec{Container: "app", Process: facts.Process{PID: 1000 + second, Name: "sh"}, Started: at(second), ContainerStarted: at(0)})
	}
	s.Sandboxes[pod.DirUID] = node
	return pod
}

func postStart(hook facts.Hook, execs ...int) func(*ruletest.Scene) {
	hook.Container = "app"
	return func(s *ruletest.Scene) { started(s, execs...).Next.PostStart = hook }
}

// preStop deletes the pod at 100 s, with a grace period of 10 minutes.
func preStop(hook facts.Hook, execs ...int) func(*ruletest.Scene) {
	hook.Container = "app"
	return func(s *ruletest.Scene) {
		pod := started(s, execs...)
		pod.State, pod.Next, pod.DeleteBy, pod.Deletion = facts.PodLeaving, facts.Container{}, at(700), facts.Deletion{Asked: at(100), PreStop: []facts.Hook{hook}}
	}
}

func TestPodHookStuck(t *testing.T) {
	script, call := facts.Hook{Command: "sh -c drain"}, facts.Hook{URL: "http://10.0.0.7:81/drain", Server: "10.0.0.7:81"}
	called := func(s *ruletest.Scene) {
		preStop(call)(s)
		s.HookCalls = []facts.Connection{{Peer: netip.MustParseAddrPort(call.Server), LastSent: at(100)}}
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "a slow postStart", Build: postStart(script, 1), Now: 25},
		{Name: "postStart", Build: postStart(script, 1), Now: 26, Want: ruletest.Lines("pod-event PodHookStuck since 1 a"), Contains: []string{"postStart hook (sh -c drain)", `"sh" (pid 1001)`}},
		{Name: "someone's shell is no hook", Build: postStart(script, 20), Now: 100},
		{Name: "an endless sleep", Build: postStart(facts.Hook{Command: "sleep 900", Sleep: 900 * time.Second}, 0), Now: 30, Want: ruletest.Lines("pod-event PodHookStuck since 0 a")},
		{Name: "an HTTP postStart", Build: postStart(call), Now: 30, Want: ruletest.Lines("pod-event PodHookStuck since 0 a"), Contains: []string{"GET http://10.0.0.7:81/drain"}},
		{Name: "the kubelet has only just come back", Now: 100, Build: func(s *ruletest.Scene) { postStart(call)(s); s.Kubelet.Interrupted = at(90) }},
		{Name: "a preStop that drains", Build: preStop(script, 100), Now: 219},
		{Name: "preStop", Build: preStop(script, 40, 100), Now: 220, Want: ruletest.Lines("pod-event PodHookStuck since 100 a"), Contains: []string{"(pid 1100)", "until 2030-01-02T03:11:40Z"}},
		{Name: "the preStop has ended", Build: preStop(script, 40), Now: 600},
		{Name: "an HTTP preStop", Build: called, Now: 220, Want: ruletest.Lines("pod-event PodHookStuck since 100 a")},
		{Name: "it has been answered", Build: preStop(call), Now: 600},
	})
	s := ruletest.NewScene()
	preStop(script, 100)(s)
	wantOnlyForCommands(t, s, 130, "PodHookStuck", "preStop hook (sh -c drain)")
}

func TestAHookThatSleepsIsNotStuck(t *testing.T) {
	for now, build := range map[int]func(*ruletest.Scene){
		69:  postStart(facts.Hook{Command: "sleep 45", Sleep: 45 * time.Second, OnlySleeps: true}, 0),
		699: preStop(facts.Hook{Command: "sleep $DRAIN", OnlySleeps: true}, 100),
		424: preStop(facts.Hook{Command: "sh -c sleep 300; quit", Sleep: 300 * time.Second}, 100),
	} {
		s := ruletest.NewScene()
		build(s)
		if found := diagnose.Diagnose(&s.Snapshot, at(now)).Findings; len(found) > 0 {
			t.Errorf("at %d s, got %+v", now, found)
		}
	}
}

func TestTheNextContainersPullIsNotTheHook(t *testing.T) {
	ruletest.Run(t, []ruletest.Example{{Name: "the hook has ended", Now: 40, Want: ruletest.Lines("pod-event ImagePullStuck since 0 a"), Contains: []string{"proxy:1"}, Build: func(s *ruletest.Scene) {
		postStart(facts.Hook{Command: "register"})(s)
		s.Pods.Items[0].Later = []facts.Container{{Name: "proxy", Image: "proxy:1"}}
		connect(s, "192.0.2.1:443", 1, 0)
		s.Pulls.Watched = at(0)
	}}})
}
