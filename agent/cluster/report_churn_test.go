package cluster

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestFleetWhoseAgentsCannotRun(t *testing.T) {
	churning := &facts.Statuses{}
	for _, name := range []string{"a", "b", "c"} {
		churning.Pods = append(churning.Pods, facts.Pod{
			PodRef: facts.PodRef{Namespace: name, Name: name}, DirUID: name, State: facts.PodStarted, SandboxReady: now.Add(-5 * time.Second),
			Stops: []facts.Stop{{Started: now.Add(-time.Minute), Finished: now.Add(-50 * time.Second), Earlier: 2}},
		})
	}
	node := func(name string) corev1.Node {
		n := newNode(name, "", corev1.ConditionTrue)
		n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{
			Type: corev1.NodeConditionType(diagnose.PodRuntimeProblem), Status: corev1.ConditionFalse, LastHeartbeatTime: ago(time.Minute),
		})
		return n
	}
	agent := func(node string, state corev1.ContainerState) corev1.Pod {
		return corev1.Pod{Spec: corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: state}}}}
	}
	up, down := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
	report := Fleet{
		Basis:     Basis{Now: now},
		Nodes:     []corev1.Node{node("churning"), node("crashing"), node("rolling"), newNode("bare", "", corev1.ConditionTrue)},
		Agents:    all(agent("churning", up), agent("crashing", down), agent("rolling", up), agent("rolling", down)),
		Unwatched: map[string]*facts.Statuses{"churning": churning, "bare": churning, "crashing": {}},
	}.Report()
	if diff := cmp.Diff([]api.Cause{{Reason: "PodSandboxChurn", Nodes: []string{"bare", "churning"}}}, report.Causes); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]api.Gap{{Node: "crashing", Detail: "last heard 60s ago; its agent's pod is CrashLoopBackOff"}}, report.Blind); diff != "" || report.Healthy != 1 {
		t.Errorf("%d are healthy\n%s", report.Healthy, diff)
	}
}
