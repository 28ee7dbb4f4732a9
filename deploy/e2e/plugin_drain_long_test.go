//go:build root && long

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// blockers gives each as "KIND REASON NAMES", in order.
func (n *node) blockers() (lines []string, _ error) {
	report, err := sleuthJSON[api.NodeReport](n, "node", n.Name)
	for _, b := range report.Drain.Blockers {
		lines = append(lines, fmt.Sprint(b.Kind, " ", b.Reason, " ", slices.Concat(b.Pods, b.Volumes)))
	}
	slices.Sort(lines)
	return lines, err
}

// evictionIsRefused asks the apiserver, in a dry run.
func (n *node) evictionIsRefused(ctx context.Context, pod string) (bool, error) {
	eviction := fmt.Sprintf(`{"apiVersion": "policy/v1beta1", "kind": "Eviction", "metadata": {"name": %q}, "deleteOptions": {"dryRun": ["All"]}}`, pod)
	_, err := n.cluster.Control.RunWithInput(ctx, []byte(eviction), "kubectl", "create", "--raw=/api/v1/namespaces/"+n.Name+"/pods/"+pod+"/eviction", "--filename=-")
	if err != nil && (strings.Contains(err.Error(), "disruption budget") || strings.Contains(err.Error(), "more than one PodDisruptionBudget")) {
		return true, nil
	}
	return false, err
}

func TestThePluginAgreesWithTheAPIServerOnEvictions(t *testing.T) {
	n, ctx := newNode(t, current, "budgets"), t.Context()
	_, absent := n.ConfigMap("absent")
	var names []string
	// Each name is APP-STATE, with a number after it if need be.
	for _, name := range []string{
		"tight-ready", "loose-ready", "loose-ready-2", "twice-ready", "twice-ready-2", "none-ready",
		"short-unready", "short-pending", "met-ready", "met-unready", "always-unready",
	} {
		parts, pod := strings.Split(name, "-"), n.Pod(name, scratchVolume)
		switch pod.Labels = map[string]string{"app": parts[0]}; parts[1] {
		case "unready":
			pod.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "lab.invalid/never"}}
		case "pending":
			pod.Spec.Volumes[0].VolumeSource = absent
		}
		must(t, n.cluster.Create(ctx, pod))
		names = append(names, name)
	}
	always := n.budgetFor("always", "always")
	if n.cluster.Release.Minor >= 27 {
		always.Spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow)
	}
	// kubectl drain leaves a DaemonSet's pod, whatever its budget.
	meta, selector, template := n.templateOf("daemon", scratchVolume)
	template.Spec.NodeName, template.Spec.NodeSelector = "", map[string]string{corev1.LabelHostname: n.Name}
	must(t, n.cluster.Create(ctx, always, n.budgetFor("tight", "tight"), n.budgetFor("loose", "loose"), n.budgetFor("twice-a", "twice"), n.budgetFor("twice-b", "twice"),
		n.budgetFor("short", "short"), n.budgetFor("met", "met"), n.budgetFor("daemon", "daemon"),
		&appsv1.DaemonSet{TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DaemonSet"}, ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template}}))
	for _, name := range slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "short-pending" }) {
		must(t, n.cluster.AwaitRunning(ctx, n.Name, name))
	}
	n.awaitOutput(n.inNamespace("ds/daemon"), "has 1 of 1 pod Ready")

	await(t, func(ctx context.Context) error {
		report, err := sleuthJSON[api.NodeReport](n, "node", n.Name)
		var got, want []string
		for _, blocker := range report.Drain.Blockers {
			got = append(got, blocker.Pods...)
		}
		for _, name := range names {
			refused, failure := n.evictionIsRefused(ctx, name)
			if err = errors.Join(err, failure); refused {
				want = append(want, n.Name+"/"+name)
			}
		}
		slices.Sort(got)
		if slices.Sort(want); !slices.Equal(got, want) || !slices.Contains(want, "budgets/tight-ready") || slices.Contains(want, "budgets/loose-ready") {
			return errors.Join(err, fmt.Errorf("the plugin has %q, and the apiserver refuses %q", got, want))
		}
		t.Logf("both refuse %q", want)
		return err
	})
	n.kubectl("cordon", n.Name)
	n.awaitExplained("node/budgets", "DrainBlocked", "Its drain is blocked", "2 PodDisruptionBudgets select it (twice-a and twice-b)", "kubectl sleuth pods --namespace budgets --selector app=short")
}

func TestThePluginSaysWhatWillNotLeaveANode(t *testing.T) {
	n := newNode(t, current, "draining")
	driver := n.startDriver()
	kept := n.Pod("kept", scratchVolume)
	kept.Finalizers = []string{"lab.invalid/keep"}
	dirs := n.startPods(kept, n.Pod("busy", n.claimFrom(driver, "busy", cluster.ClaimOptions{})), n.Pod("gone", n.claimFrom(driver, "gone", cluster.ClaimOptions{})))
	n.awaitOutput([]string{"node", n.Name}, "finds no problem.\n", "Nothing blocks a drain, with 3 pods to evict.", "needs --force")
	n.sleuth(0, "node", n.Name, "--output=wide")

	release := n.hold("backup", "exec 3>"+dirs["busy"]+"/volumes/kubernetes.io~csi/pv-draining-busy/mount/file")
	driver.FailDetach("the storage system is busy")
	n.kubectl("cordon", n.Name)
	n.deletePods("kept", "busy", "gone")
	awaitBlockers := func(want ...string) {
		await(t, func(context.Context) error {
			got, err := n.blockers()
			if !slices.Equal(got, want) {
				return errors.Join(err, fmt.Errorf("got %q, want %q", got, want))
			}
			return err
		})
	}
	awaitBlockers("pod PodFinalizerStuck [draining/kept]", "volume VolumeDetachStuck [pv-draining-gone]", "volume VolumeUnmountStuck [draining/busy pv-draining-busy]")
	must(t, mentions(n.sleuth(1, "node", n.Name), "the storage system is busy", "kubectl sleuth volume pv/pv-draining-gone"))

	release()
	driver.FailDetach("")
	n.kubectl("patch", "pod", "kept", "--namespace="+n.Name, "--type=merge", `--patch={"metadata": {"finalizers": null}}`)
	awaitBlockers()
	must(t, mentions(n.sleuth(2, "node", "absent"), "there is no node absent"))
}

func TestThePluginOnADeadNode(t *testing.T) {
	n := newNode(t, current, "powerless")
	n.startPods(n.Pod("db", n.claimFrom(n.startDriver(), "db", cluster.ClaimOptions{})), n.Pod("web", scratchVolume), n.Pod("cache", scratchVolume))
	must(t, n.PowerOff())
	const brief = "--agent-timeout=2s"
	n.awaitFindings([]string{"pods", brief}, "VolumeAttachedElsewhere 1", "PodStuck 3")
	must(t, mentions(n.sleuth(1, "node", n.Name, brief), "Node powerless is NotReady", "Ready is Unknown", "A drain would be blocked",
		"Volume pv-powerless-db will not leave the node", "will not stop (PodStuck)", "The agent on powerless: "))
}
