//go:build root && long

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// The kubelet's connection is among the flows that are dropped, and nothing on the node connects anew.
func TestAFlakyRouteIsNoForgottenFlow(t *testing.T) {
	const reason = "APIServerConnectTimeout"
	n, ctx := newNode(t, current, "flaky"), t.Context()
	undoKubelet, err := fault.ForgetKubeletConnection(ctx, n.Worker)
	must(t, err)
	undoFlows, err := fault.DropHalfOfNewFlows(ctx, n.Worker)
	must(t, err)
	n.awaitRaised(reason, time.Now(), "connects to the load balancer at "+cluster.LoadBalancer, "look for what loses some flows")
	must(t, undoFlows(ctx))
	must(t, undoKubelet(ctx))
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
}

func TestConnectsThatHungBeforeAnOutageStand(t *testing.T) {
	const reason = "APIServerConnectTimeout"
	n, ctx := newNode(t, current, "flakier"), t.Context()
	_, err := fault.KeepConnecting(n.Worker, cluster.LoadBalancer)
	must(t, err)
	undoFlows, err := fault.DropHalfOfNewFlows(ctx, n.Worker)
	must(t, err)
	must(t, mentions(said(n.awaitEvent("Node/"+n.Name, string(reason))), `"busybox" (pid `))

	undoKubelet, err := fault.ForgetKubeletConnection(ctx, n.Worker)
	must(t, err)
	n.awaitRaised(reason, time.Now(), " hung", "look for what loses some flows")
	if log := n.agentLog(); strings.Contains(log, `"ended"`) {
		t.Errorf("a finding ended while connects still hung: %s", log)
	}
	must(t, undoFlows(ctx))
	must(t, undoKubelet(ctx))
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
}
