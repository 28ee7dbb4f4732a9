package container_test

import (
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func kept(stopped bool, names ...string) func(*ruletest.Scene) {
	return func(s *ruletest.Scene) {
		for _, name := range names {
			pod := s.Pod(name)
			pod.State, pod.Stopped, pod.DeleteBy = facts.PodLeaving, stopped, at(0)
			pod.Deletion = facts.Deletion{Asked: at(0), Released: true, Finalizers: []string{"batch.kubernetes.io/job-tracking"}}
		}
	}
}

func TestPodFinalizerStuck(t *testing.T) {
	ruletest.Run(t, []ruletest.Example{
		{Name: "its controller is busy", Build: kept(true, "a"), Now: 19},
		{
			Name: "one finalizer keeps two pods", Build: kept(true, "a", "b"), Now: 20, Want: ruletest.Lines("pod-event PodFinalizerStuck since 0 a b"),
			Contains: []string{"job-tracking (removed by the Job controller", "The node has finished its part."},
		},
		{Name: "a forced deletion", Build: kept(false, "a"), Now: 20, Want: ruletest.Lines("pod-event PodFinalizerStuck since 0 a"), Contains: []string{"have not been seen to stop"}},
		{Name: "the node is not done", Now: 100, Build: func(s *ruletest.Scene) {
			kept(false, "a")(s)
			s.Pods.Items[0].Deletion.Released, s.Pods.Items[0].DeleteBy = false, at(600)
		}},
	})
}

func TestRemovingAFinalizerIsRiskyAndGoesToTheSameCluster(t *testing.T) {
	s := ruletest.NewScene()
	kept(true, "a")(s)
	f := diagnose.Diagnose(&s.Snapshot, at(20)).Findings[0]
	diagnose.Advise(&facts.Cluster{KubectlFlags: []string{"--context=prod"}}, &f)
	const want = `kubectl patch pod --namespace shop a --patch '{"metadata":{"$deleteFromPrimitiveList/finalizers":["batch.kubernetes.io/job-tracking"]}}' --context=prod`
	if _, risky := rule.Texts(f.Steps()); len(risky) != 1 || !strings.Contains(risky[0], want) {
		t.Errorf("got %q", risky)
	}
}
