//go:build root && long

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

func TestAPluginThatFailsForATenantAndThenForTheNode(t *testing.T) {
	const networks = "k8s.v1.cni.cncf.io/networks"
	n, ctx := newNode(t, current, "cni-fails"), t.Context()
	n.createPods("old")
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "old"))

	// This pod fails throughout, for longer than the condition's delay, and with words that blame the node.
	_, err := fault.FailCNI(ctx, n.Worker, fault.CNIAdd, "dial unix /run/net.sock: connect: connection refused", "tenant")
	must(t, err)
	tenant := n.Pod("tenant", corev1.VolumeSource{})
	tenant.Annotations = map[string]string{networks: "absent"}
	began := time.Now()
	must(t, n.cluster.Create(ctx, tenant))

	// The sleep is the fault: a daemon whose new pod takes 15 s to work.
	restarted, err := fault.FailCNI(ctx, n.Worker, fault.CNIAdd, refusedToken, fault.AllPods)
	must(t, err)
	meta, selector, template := n.templateOf("network-daemon", scratchVolume)
	template.Spec.NodeName, template.Spec.NodeSelector, template.Spec.HostNetwork = "", map[string]string{corev1.LabelHostname: n.Name}, true
	must(t, n.cluster.Create(ctx, &appsv1.DaemonSet{
		TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DaemonSet"}, ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template},
	}))
	n.createPods("patient")
	time.Sleep(15 * time.Second)
	must(t, restarted(ctx))
	n.awaitPodTold("tenant", "CNIAddFailed", began, networks)
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "patient"))
	n.wantNoEventsOn("patient", n.Name)

	undoAdd, err := fault.FailCNI(ctx, n.Worker, fault.CNIAdd, refusedToken, fault.AllPods)
	must(t, err)
	undoDel, err := fault.FailCNI(ctx, n.Worker, fault.CNIDel, refusedToken, "web", "old")
	must(t, err)
	began = n.createPods("web")
	n.deletePods("old")
	n.awaitPodTold("web", "CNIAddFailed", began, "bridge", "credentials", refusedToken)
	if n.cluster.Release.Minor >= 22 { // An older kubelet removes a pod even if DEL fails.
		n.awaitPodTold("old", "CNIDeleteFailed", began, "bridge", "credentials", refusedToken)
	}
	must(t, undoDel(ctx))
	must(t, n.cluster.AwaitGone(ctx, n.Name, "old"))
	n.awaitRaised("CNIAddFailed", began, "whole node", "pod cni-fails/web.")
	n.killAgent("CNIAddFailed")

	must(t, undoAdd(ctx))
	n.awaitCleared("CNIAddFailed", time.Now())
	n.sleuth(0, "pod", n.Name+"/web")
	n.wantHistory("CNIAddFailed")
}

// While a plugin hangs, the kubelet logs nothing, and the deleted pod is still Ready.
func TestAPluginThatHangsOrIsBroken(t *testing.T) {
	n, ctx := newNode(t, current, "cni-hangs"), t.Context()
	n.startOnDisk("db")
	undoAdd, err := fault.HangCNI(ctx, n.Worker, fault.CNIAdd, fault.AllPods)
	must(t, err)
	undoDel, err := fault.HangCNI(ctx, n.Worker, fault.CNIDel, fault.AllPods)
	must(t, err)
	began := n.createPods("web")
	n.deletePods("db")

	for _, hung := range []struct{ pod, reason, command string }{{"web", "CNIAddFailed", "ADD"}, {"db", "CNIDeleteFailed", "DEL"}} {
		finding := n.awaitPodTold(hung.pod, hung.reason, began, "bridge (pid ", "hangs in "+hung.command)
		environ, err := n.Run(ctx, "cat", fmt.Sprintf("/proc/%d/environ", finding.Processes[0].PID))
		must(t, err)
		must(t, mentions(environ, "CNI_COMMAND="+hung.command, "K8S_POD_NAME="+hung.pod))
	}
	must(t, undoAdd(ctx))
	must(t, undoDel(ctx))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "web"))
	must(t, n.cluster.AwaitGone(ctx, n.Name, "db"))
	n.wantEvents(append(n.oneEpisode("CNIAddFailed", "web"), n.oneEpisode("CNIDeleteFailed", "db")...)...)

	for _, broken := range []struct {
		pod, says string
		cause     func() (lab.Undo, error)
	}{
		{"no-binary", "the binary host-local is missing from " + cluster.CNIPluginDir, func() (lab.Undo, error) { return fault.RemoveCNIPlugin(ctx, n.Worker, "host-local") }},
		{"old-bridge", "the bridge cni0 still has an old address", func() (lab.Undo, error) { return fault.StaleBridge(ctx, n.Worker) }},
	} {
		undo, err := broken.cause()
		must(t, err)
		n.awaitPodTold(broken.pod, "CNIAddFailed", n.createPods(broken.pod), broken.says)
		must(t, undo(ctx))
		must(t, n.cluster.AwaitRunning(ctx, n.Name, broken.pod))
	}
	n.wantHistory()
}

func TestPodIPsExhausted(t *testing.T) {
	const reason = "PodIPsExhausted"
	n, ctx := newNode(t, current, "no-ips"), t.Context()
	n.createPods("old")
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "old"))

	// The sleep is the fault: a rollout in which the new pod must wait for an old one's address.
	undo, err := fault.LeaveOnePodIP(n.Worker)
	must(t, err)
	n.createPods("patient")
	time.Sleep(10 * time.Second)
	must(t, n.Script(ctx, "journalctl --unit kubelet | grep -q 'no IP addresses available'"))
	n.deletePods("old")
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "patient"))
	n.wantNoEventsOn("patient", n.Name)
	must(t, undo(ctx))

	undo, err = fault.ExhaustPodIPs(ctx, n.Worker)
	must(t, err)
	began := n.createPods("web", "db")
	finding := n.awaitPodTold("web", reason, began, "253 of the 253 pod addresses in "+cluster.PodSubnet, "no live pod holds 252")
	// The lab has ctr in place of crictl.
	leaked, err := n.Run(ctx, "sh", "-c", strings.Replace(finding.Steps[0].Command, "crictl pods --quiet", "ctr -n k8s.io containers ls -q", 1)+" | wc -l")
	if must(t, err); strings.TrimSpace(leaked) != "252" {
		t.Errorf("%s lists %s files", finding.Steps[0].Command, leaked)
	}
	n.awaitRaised(reason, began, "no-ips/db and no-ips/web")
	must(t, undo(ctx))
	n.awaitCleared(reason, time.Now())
	n.wantEvents(n.oneEpisode(reason, "web", "db")...)
	n.wantHistory(reason)
}
