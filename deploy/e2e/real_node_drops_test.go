//go:build root && long && node

package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// Debian's kernel numbers its drop reasons differently from newer ones, and does not trace a resend that fails.
func TestRealNodeWherePacketsDie(t *testing.T) {
	n, ctx := newRealNode(t, "dropping"), t.Context()
	fullTable := outage{
		func(ctx context.Context, _ *cluster.Worker) (lab.Undo, error) { return fault.FillConntrack(ctx, n.vm) },
		"APIServerConnectTimeout", []string{"this node's conntrack table is full (nf_conntrack_max is 1)", nodeAtFault},
	}
	var reasons []diagnose.Reason
	for _, o := range []outage{localFirewall, fullTable, returnPath, bpfFilter, absentGateway, blackHoleAtBalancer, largeRequests, largeAnswers} {
		mend, began := n.cause(o.cause(ctx, n.Worker)), time.Now()
		// The Event of a finding that returns is updated only once a minute.
		if len(reasons) == 0 {
			n.awaitCause(o, began)
		}
		n.awaitRaised(o.reason, began, o.says...)
		mend()
		n.awaitCleared(o.reason, time.Now())
		n.awaitHeartbeat()
		reasons = append(reasons, o.reason)
	}
	n.wantHistory(reasons...)
}

// awaitHeartbeat waits until the kubelet renews its Lease.
func (n *realNode) awaitHeartbeat() {
	n.t.Helper()
	renewed := func() string {
		at, err := n.cluster.Kubectl(n.t.Context(), "get", "lease", "--namespace=kube-node-lease", n.Name, "--output=jsonpath={.spec.renewTime}")
		must(n.t, err)
		return at
	}
	before := renewed()
	await(n.t, func(context.Context) error {
		if renewed() == before {
			return errors.New("the Lease has not been renewed")
		}
		return nil
	})
}
