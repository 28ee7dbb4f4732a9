//go:build root && long

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

const didLeave = "The packets did leave this node, by eth0 to the next hop " + cluster.FloatingIP + " (02:00:00:00:00:01)."

var (
	returnPath = outage{fault.AnswerByAnotherLink, "APIServerConnectTimeout", []string{
		"the answers do arrive, on eth1, where rp_filter drops them, and the route out is by eth0", nodeAtFault,
	}}
	absentGateway = outage{fault.RouteByAbsentGateway, "APIServerConnectTimeout", []string{"the next hop " + fault.AbsentGateway + " does not answer ARP on eth0"}}
	bpfFilter     = outage{fault.BlockWithBPF, "APIServerConnectTimeout", []string{
		"a tc filter or BPF program of this node drops the packets on their way out by eth0", nodeAtFault, "tc filter show dev eth0 egress",
	}}
	blackHoleAtBalancer = outage{fault.DropKubeletTraffic, "APIServerConnectTimeout", []string{cluster.LoadBalancer + " is silent", didLeave}}
	largeRequests       = outage{withNewPod(fault.LoseLargeRequests), "APIServerPathMTU", []string{
		"connects work: to it, packets of 1000 bytes pass and those of 1001 are lost. The MTU of eth0 is 1500.",
	}}
	largeAnswers = outage{withNewPod(fault.LoseLargeAnswers), "APIServerPathMTU", []string{
		"connects work: from it, packets of 1000 bytes pass and those of 1001 are lost. The MTU of eth0 is 1500.",
	}}
)

// withNewPod follows a fault with large packets in both directions: the pod's spec, and its status.
func withNewPod(cause func(context.Context, *cluster.Worker) (lab.Undo, error)) func(context.Context, *cluster.Worker) (lab.Undo, error) {
	return func(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
		undo, err := cause(ctx, w)
		if err != nil {
			return nil, err
		}
		name := fmt.Sprint("large-", time.Now().Unix())
		return undo, w.Cluster.Create(ctx, w.Pod(name, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}))
	}
}

// runDrop is like runOutages for one outage, but checks the first Event too.
func (n *node) runDrop(o outage) {
	n.t.Helper()
	undo, err := o.cause(n.t.Context(), n.Worker)
	must(n.t, err)
	began := time.Now()
	n.awaitCause(o, began)
	n.awaitRaised(o.reason, began, o.says...)
	must(n.t, undo(n.t.Context()))
	n.awaitCleared(o.reason, time.Now())
}

// wantOneNodeEpisode requires one episode of the reason on the Node, and nothing else there.
func (n *node) wantOneNodeEpisode(o outage) {
	n.t.Helper()
	events, err := n.events(n.t.Context())
	must(n.t, err)
	for key, found := range events {
		reason, onNode := strings.CutPrefix(key, "Node/"+n.Name+" ")
		if onNode && (len(found) != 1 || found[0].Count != 1 || (reason != string(o.reason) && reason != "Resolved")) {
			n.t.Errorf("got the Events %+v", found)
		}
	}
}

func TestWherePacketsDie(t *testing.T) {
	t.Parallel()
	for name, o := range map[string]outage{
		"return-path": returnPath, "no-gateway": absentGateway, "bpf-filter": bpfFilter, "large-requests": largeRequests, "large-answers": largeAnswers,
		"unused-link": {fault.AnswerByAnUnusedLink, "APIServerConnectTimeout", []string{"the answers come back on eth1, where rp_filter drops them", "the route out is by eth0", nodeAtFault}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, current, name)
			n.runDrop(o)
			n.wantHistory(o.reason)
			n.wantOneNodeEpisode(o)
		})
	}
}

// The node's firewall drops a pod's connects to the apiserver all the time, and for a moment the kubelet's packets too.
func TestOtherDropsDoNotBlameTheNode(t *testing.T) {
	n, ctx := newNode(t, current, "innocent"), t.Context()
	must(t, fault.StartWalledPod(ctx, n.Worker, "walled"))
	must(t, fault.ReloadFirewall(ctx, n.Worker, 2*time.Second))
	must(t, n.cluster.Create(ctx, n.Pod("chatty", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}))) // The kubelet writes its status at once.
	n.awaitEvent("Pod/walled", "APIServerConnectTimeout")
	n.wantEvents("Pod/walled APIServerConnectTimeout")

	n.runDrop(blackHoleAtBalancer)
	n.wantHistory(blackHoleAtBalancer.reason)
	n.wantOneNodeEpisode(blackHoleAtBalancer)
}

// The kubelet may get through on its next connection, so there need be no condition.
func TestAFlakyRouteIsToldBeforeTheHeartbeatStops(t *testing.T) {
	flaky := outage{fault.DropHalfOfFlows, "APIServerConnectTimeout", []string{"path loses some flows: ", " fresh connects to the load balancer at ", didLeave}}
	n, ctx := newNode(t, current, "half-lost"), t.Context()
	undo, err := flaky.cause(ctx, n.Worker)
	must(t, err)
	n.awaitCause(flaky, time.Now())
	must(t, undo(ctx))
	n.awaitEvent("Node/"+n.Name, "Resolved")
	n.wantOneNodeEpisode(flaky)
}
