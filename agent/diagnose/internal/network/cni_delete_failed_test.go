package network_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func stopped(s *ruletest.Scene) {
	pod := s.AtSandbox("a")
	pod.State, pod.Stopped, pod.Next = facts.PodStarted, true, facts.Container{}
	s.Sandboxes[pod.DirUID] = facts.SandboxState{HasCgroup: true, Network: facts.NetworkUp}
}

var deleted = eachPod(func(p *facts.Pod) {
	p.State, p.DeleteBy, p.Deletion.Asked = facts.PodLeaving, ruletest.At(30), ruletest.Start
})

func failingToDelete(last int) change {
	return func(s *ruletest.Scene) {
		s.Repeats(facts.Signal{Kind: facts.PodSyncFailed, Pod: ruletest.Ref("a"), Step: facts.KillPodSandbox, Error: delFailed + refused}, 0, last)
	}
}

func otherDeleted(after, before int) change {
	return func(s *ruletest.Scene) {
		s.CNI.Deleted = []facts.Span{{First: ruletest.At(after), Last: ruletest.At(before)}}
	}
}

func TestCNIDeleteFailed(t *testing.T) {
	event, condition, podEvent := ruletest.Lines("event CNIDeleteFailed since 0 a"), ruletest.Lines("condition CNIDeleteFailed since 0 a"), ruletest.Lines("pod-event CNIDeleteFailed since 0 a")
	ruletest.Run(t, []ruletest.Example{
		{Name: "a daemon restarts for 15 s", Build: with(stopped, deleted, failingToDelete(15), daemon(func(p *facts.Pod) { p.Admitted = ruletest.Start })), Now: 32},
		{Name: "it has worked since", Build: with(stopped, deleted, failingToDelete(15), otherDeleted(18, 20)), Now: 32},
		{Name: "nothing shows a restart", Build: with(stopped, deleted, failingToDelete(15)), Now: 27, Want: event},
		{Name: "it fails", Build: with(stopped, deleted, failingToDelete(21)), Now: 21, Want: event, Contains: []string{"calico fails to tear down networks", refused}},
		{Name: "it lasts", Build: with(stopped, deleted, failingToDelete(110)), Now: 120, Want: condition},
		{Name: "a Job's pod cannot complete", Build: with(stopped, failingToDelete(21)), Now: 21, Want: event},
		{Name: "it works for another pod", Build: with(stopped, deleted, failingToDelete(110), otherDeleted(50, 54)), Now: 120, Want: podEvent},
		{Name: "that may have been the recovery", Build: with(stopped, deleted, failingToDelete(110), otherDeleted(108, 112)), Now: 120, Want: condition},
		{Name: "the pod has a second network", Build: with(stopped, deleted, usingMultus, failingToDelete(110)), Now: 120, Want: podEvent},
		{Name: "it is slow", Build: with(stopped, deleted, calling("DEL", 0)), Now: 24},
		{Name: "it hangs", Build: with(stopped, deleted, calling("DEL", 0)), Now: 25, Want: event, Contains: []string{"(pid 41) hangs in DEL"}},
		{Name: "it was deleted while ADD hangs", Now: 30, Want: event, Contains: []string{"hangs in ADD"}, Build: with(func(s *ruletest.Scene) { s.AtSandbox("a") }, deleted, calling("ADD", 0))},
	})
	ruletest.WantAnalyzed(t, `E0102 03:00:01.000000 66 kubelet.go:1574] error killing pod: failed to "KillPodSandbox" for "1" with KillPodSandboxError: "rpc error: code = Unknown desc = failed to destroy network for sandbox \"4f\": plugin type=\"bridge\" failed (delete): Unauthorized"`,
		"CNIDeleteFailed", "bridge", "credentials")
}
