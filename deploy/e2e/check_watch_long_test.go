//go:build root && long

package e2e

import (
	"context"
	"fmt"
	"syscall"
	"testing"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

func TestCheckWatchSaysWherePacketsDie(t *testing.T) {
	n, ctx := newWorker(t, bare, "tapped"), t.Context()
	_, err := fault.KeepConnecting(n.Worker, cluster.LoadBalancer)
	must(t, err)
	for i, test := range []struct {
		cause func(context.Context, *cluster.Worker) (lab.Undo, error)
		// says is awaited, and next must be in the summary.
		says []string
		next string
	}{
		{fault.BlockInFirewall, []string{`"busybox" (pid `, `"kubelet" (pid `, "connected, but no answer for ", "; this host's netfilter drops the packets"}, "drop|reject"},
		{fault.AnswerByAnotherLink, []string{"; the answers do arrive, on eth1, where rp_filter drops them, and the route out is by eth0"}, "rp_filter to 2 on eth1"},
		{fault.BlockWithBPF, []string{"; a tc filter or BPF program of this host drops the packets"}, "tc filter show dev eth0 egress"},
		{fault.RouteByAbsentGateway, []string{"; the next hop " + fault.AbsentGateway + " does not answer ARP on eth0"}, "ip neighbour show"},
		{fault.DropHalfOfNewFlows, []string{"; the packets did leave this host, by eth0 to the next hop " + cluster.FloatingIP}, "ip route get"},
		{fault.LoseLargeRequests, []string{"to it, packets of 1000 bytes pass and those of 1001 are lost. The MTU of eth0 is 1500."}, "tracepath"},
		{fault.LoseLargeAnswers, []string{"from it, packets of 1000 bytes pass and those of 1001 are lost."}, "tracepath"},
	} {
		undo, err := test.cause(ctx, n.Worker)
		must(t, err)
		watcher, err := n.Spawn(fmt.Sprint("check-", i), agentBinary, "check", "--watch", "--apiserver", cluster.LoadBalancer)
		must(t, err)
		awaitOutput(t, watcher, test.says...)
		if status := statusOf(watcher.Stop(syscall.SIGINT)); status != 1 {
			t.Errorf("check --watch exited with %d", status)
		}
		t.Log(watcher.Output())
		must(t, mentions(watcher.Output(), "Next: ", test.next))
		must(t, undo(ctx))
	}
}
