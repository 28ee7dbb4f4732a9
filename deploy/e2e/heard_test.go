//go:build root

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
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

func TestHeardByAnotherRoute(t *testing.T) {
	const reason = diagnose.APIServerConnectTimeout
	n, ctx := newWorker(t, bare, "detour"), t.Context()
	disk := n.startOnDisk("db")
	args := n.agentArgs("detour", "system:masters")
	_, err := n.cluster.Kubectl(ctx, "config", "set-cluster", "lab", "--server=https://"+lab.LoadBalancer, "--kubeconfig="+args[len(args)-1])
	must(t, err)
	agent := n.spawnAgent(args...)
	awaitOutput(t, agent, `"apiserver":"https://`+lab.LoadBalancer)
	n.awaitHealthy()

	// The agent's usual route is the kubelet's, and dies with it.
	mendBalancer, err := n.DropKubeletTraffic(ctx)
	must(t, err)
	n.awaitRaised(reason, time.Now(), lab.LoadBalancer)
	awaitOutput(t, agent, `"usual":false`)

	// Then the rest die, and a disk with them.
	mend, err := n.CutOff(ctx)
	must(t, err)
	awaitOutput(t, agent, noRouteLogged)
	failed := time.Now()
	must(t, disk.Fail())
	awaitOutput(t, agent, `"found","reason":"`+string(diagnose.FilesystemReadOnly))
	mended := time.Now()
	must(t, mendBalancer(ctx))
	must(t, mend(ctx))

	must(t, mentions(n.awaitStatus(diagnose.VolumeHealthProblem, corev1.ConditionTrue).Message, "pod detour/db"))
	for _, object := range []string{"Node/detour", "Pod/db"} {
		wantBetween(t, "the Event on "+object, n.awaitEvent(object, string(diagnose.FilesystemReadOnly)).FirstTimestamp.Time, failed, mended)
	}
	n.awaitCleared(reason, mended)
}

func TestAnOutageIsToldAfterwards(t *testing.T) {
	const reason, outage = diagnose.APIServerConnectTimeout, 150 * time.Second
	n, ctx := newNode(t, current, "outage"), t.Context()
	began := time.Now()
	mend, err := n.CutOff(ctx)
	must(t, err)

	// The kubelet restarts the container without the API. The new agent has neither its Node nor its pods.
	n.killAgentsContainer()
	await(t, func(ctx context.Context) error {
		log, _ := n.Run(ctx, "sh", "-c", "cat /var/log/pods/nodesleuth_*/*/1.log")
		if lasted := time.Since(began); lasted < outage {
			return fmt.Errorf("the outage has lasted only %v", lasted)
		}
		return mentions(log, noRouteLogged, `"found","reason":"`+string(reason))
	})
	mended := time.Now()
	must(t, mend(ctx))

	warning, resolved := n.awaitEvent("Node/outage", string(reason)), n.awaitEvent("Node/outage", "Resolved")
	t.Logf("told %.0f s after the outage; found after %.0f s: %s %s",
		time.Since(mended).Seconds(), warning.FirstTimestamp.Sub(began).Seconds(), warning.Message, resolved.Message)
	since, err := time.Parse(time.RFC3339, warning.Annotations["nodesleuth.io/since"])
	must(t, err)
	wantBetween(t, "the start", since, began, warning.FirstTimestamp.Time)
	wantBetween(t, "the Warning", warning.FirstTimestamp.Time, began, mended)
	wantBetween(t, "the end", resolved.LastTimestamp.Time, mended, resolved.CreationTimestamp.Time)
	wantBetween(t, "the Warning's last sighting", warning.LastTimestamp.Time, warning.FirstTimestamp.Time, resolved.LastTimestamp.Time)

	n.awaitStatus(diagnose.Condition(corev1.NodeReady), corev1.ConditionTrue)
	n.wantHistory()
	n.wantEvents(n.toldOnce(reason)...)
	if log := n.agentLog(); strings.Count(log, `"level":"error"`) > 5 {
		t.Errorf("the outage flooded the log:\n%s", log)
	}
}
