//go:build root

package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

const noRouteLogged = "no route to an apiserver works; the agent goes on"

// agentLog is the log of the DaemonSet's latest container, read on the node.
func (n *node) agentLog() string {
	n.t.Helper()
	log, err := n.Run(n.t.Context(), "sh", "-c", `cat "$(ls -v /var/log/pods/nodesleuth_*/*/*.log | tail -n 1)"`)
	must(n.t, err)
	return log
}

// wantBetween allows for an Event's times being whole seconds.
func wantBetween(t *testing.T, what string, got, from, to time.Time) {
	t.Helper()
	if got.Before(from.Truncate(time.Second)) || got.After(to) {
		t.Errorf("%s is at %v, not between %v and %v", what, got, from, to)
	}
}

func TestAnOutageIsReportedByAnotherRoute(t *testing.T) {
	const reason = "APIServerConnectTimeout"
	n, ctx := newWorker(t, bare, "detour"), t.Context()
	disk := n.startOnDisk("db")
	args := n.agentArgs("detour", "system:masters")
	_, err := n.cluster.Kubectl(ctx, "config", "set-cluster", "lab", "--server=https://"+cluster.LoadBalancer, "--kubeconfig="+args[len(args)-1])
	must(t, err)
	agent := n.spawnAgent(args...)
	awaitOutput(t, agent, `"apiserver":"https://`+cluster.LoadBalancer)
	n.awaitHealthy()

	// The agent normally uses the kubelet's route, so this fault breaks both.
	undoBalancer, err := fault.DropKubeletTraffic(ctx, n.Worker)
	must(t, err)
	n.awaitRaised(reason, time.Now(), cluster.LoadBalancer)
	awaitOutput(t, agent, `"usual":false`)

	// Then every other route fails, and so does a disk.
	undo, err := fault.CutOff(ctx, n.Worker)
	must(t, err)
	awaitOutput(t, agent, noRouteLogged)
	failed := time.Now()
	must(t, disk.Fail())
	awaitOutput(t, agent, `"found","reason":"`+"FilesystemReadOnly")
	repaired := time.Now()
	must(t, undoBalancer(ctx))
	must(t, undo(ctx))

	must(t, mentions(n.awaitStatus(diagnose.VolumeHealthProblem, corev1.ConditionTrue).Message, "pod detour/db"))
	for _, object := range []string{"Node/detour", "Pod/db"} {
		wantBetween(t, "the Event on "+object, n.awaitEvent(object, "FilesystemReadOnly").FirstTimestamp.Time, failed, repaired)
	}
	n.awaitCleared(reason, repaired)
}
