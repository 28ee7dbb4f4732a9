//go:build root

package e2e

import (
	"context"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// An outage is a fault, and what the agent must report for it.
type outage struct {
	cause  func(context.Context, *cluster.Worker) (lab.Undo, error)
	reason diagnose.Reason
	says   []string
}

// runOutages causes and ends each outage in order, and requires that nothing else is reported.
func (n *node) runOutages(outages ...outage) {
	n.t.Helper()
	var reasons []diagnose.Reason
	var events []string
	for _, o := range outages {
		undo, err := o.cause(n.t.Context(), n.Worker)
		must(n.t, err)
		n.awaitRaised(o.reason, time.Now(), o.says...)
		must(n.t, undo(n.t.Context()))
		n.awaitCleared(o.reason, time.Now())
		reasons, events = append(reasons, o.reason), slices.Concat(events, n.oneEpisode(o.reason))
	}
	n.wantHistory(reasons...)
	n.wantEvents(events...)
}

func TestABrokenPathIsReportedByItsCause(t *testing.T) {
	n := newNode(t, current, "unreachable")
	n.runOutages(
		outage{fault.RefuseKubeletTraffic, "APIServerConnectionRefused", []string{"the load balancer at " + cluster.LoadBalancer + " refuses", " directly", "from " + n.IP + " on eth0"}},
		outage{fault.RemoveRoute, "APIServerNoRoute", []string{"no route to the load balancer at " + cluster.LoadBalancer}},
		outage{fault.MisnameAPIServer, "APIServerDNSFailure", []string{"cannot resolve", "lookup apiserver.invalid"}},
	)
}

func TestAKubeletAtFaultIsReportedByItsCause(t *testing.T) {
	n := newNode(t, current, "unwelcome")
	borrow := func(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
		return fault.BorrowCertificate(ctx, w, "renamed")
	}
	n.runOutages(
		outage{fault.ExpireKubeletCertificate, "KubeletUnauthorized", []string{"system:node:unwelcome.pem expired at"}},
		outage{borrow, "KubeletForbidden", []string{`those of "system:node:renamed" and this node needs "system:node:unwelcome"`}},
		outage{fault.ForgetKubeletConnection, "APIServerConnectionLost", []string{"new connections to the load balancer", "the kubelet's own is dead"}},
	)
}

// Some connections hang, while the kubelet is healthy.
func TestConnectsThatHangGiveEvents(t *testing.T) {
	const reason = "APIServerConnectTimeout"
	n, ctx := newNode(t, current, "lossy"), t.Context()
	onNode := "Node/" + n.Name
	_, err := n.cluster.SecondAPIServer(ctx)
	must(t, err)
	client, err := fault.KeepConnecting(n.Worker, cluster.LoadBalancer)
	must(t, err)

	// The near miss. By the time the pod has its Event, the Node would have had one.
	must(t, fault.MoveFloatingIP(ctx, n.Worker, 3*time.Second))
	must(t, fault.StartWalledPod(ctx, n.Worker, "walled"))
	message := said(n.awaitEvent("Pod/walled", reason))
	t.Log(message)
	must(t, mentions(message, "from inside this pod", "the Service IP "+cluster.ServiceAddress+" hung", `"busybox" (pid `, "NetworkPolicy"))
	n.wantEvents("Pod/walled " + reason)
	n.deletePods("walled")
	must(t, n.cluster.AwaitGone(ctx, n.Name, "walled"))

	watcher, err := n.Spawn("check", agentBinary, "check", "--watch", "--apiserver", cluster.LoadBalancer)
	must(t, err)
	undo, err := fault.DropHalfOfNewFlows(ctx, n.Worker)
	must(t, err)
	began := time.Now()
	message = said(n.awaitEvent(onNode, reason))
	t.Logf("Event after %.0f s: %s", time.Since(began).Seconds(), message)
	must(t, mentions(message, " connects to the load balancer at "+cluster.LoadBalancer+" hung, for up to ", `"busybox" (pid `, "from "+n.IP+" on eth0, with no gateway"))
	awaitOutput(t, watcher, `"busybox" (pid `, "-> "+cluster.LoadBalancer+" on eth0", "timed out after")
	if status := statusOf(watcher.Stop(syscall.SIGINT)); status != 1 {
		t.Errorf("check --watch exited with %d", status)
	}
	t.Logf("$ nodesleuth check --watch --apiserver %s\n%s", cluster.LoadBalancer, watcher.Output())
	must(t, undo(ctx))
	_ = client.Stop(syscall.SIGKILL)
	ended := time.Now()

	lost, undo, err := fault.LoseOneEndpoint(ctx, n.Worker)
	must(t, err)
	client, err = fault.KeepConnecting(n.Worker, cluster.ServiceAddress)
	must(t, err)
	await(t, func(ctx context.Context) error {
		events, _ := n.events(ctx)
		message = ""
		for _, event := range events[onNode+" "+reason] {
			message += said(event) + "\n"
		}
		return mentions(message, "1 of 2 apiservers ("+lost+") is unreachable from this node")
	})
	t.Log(message)
	must(t, undo(ctx))
	_ = client.Stop(syscall.SIGKILL)

	n.awaitEvent(onNode, "Resolved")
	t.Logf("resolved after %.0f s", time.Since(ended).Seconds())
	n.wantEvents(slices.Concat(n.oneEpisode("APIServerConnectTimeout", "walled"), n.oneEpisode("APIServerConnectTimeout"))...)
	n.wantHistory()
}
