//go:build root

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// deploymentOn runs the pod on the first of the nodes while that is Ready, and then on another of them.
func deploymentOn(pod *corev1.Pod, nodes ...string) *appsv1.Deployment {
	labels, spec := map[string]string{"app": pod.Name}, pod.Spec
	spec.NodeName = ""
	spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: cluster.Affinity(corev1.LabelHostname, nodes...).Required,
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{
			{Weight: 100, Preference: cluster.Affinity(corev1.LabelHostname, nodes[0]).Required.NodeSelectorTerms[0]},
		},
	}}
	// Kubernetes' default is five minutes.
	spec.Tolerations = []corev1.Toleration{{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute, Operator: corev1.TolerationOpExists, TolerationSeconds: new(int64(1))}}
	return &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"},
		ObjectMeta: pod.ObjectMeta,
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
		},
	}
}

func (n *node) awaitPodOn(namespace, node string) (pod corev1.Pod) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		var list corev1.PodList
		err := n.cluster.Get(ctx, "/api/v1/namespaces/"+namespace+"/pods?fieldSelector=spec.nodeName="+node, &list)
		if len(list.Items) == 0 {
			return errors.Join(err, fmt.Errorf("no pod of %s is on %s", namespace, node))
		}
		pod = list.Items[0]
		return nil
	})
	return pod
}

// A Deployment's node loses power while no attacher runs. Kubernetes itself evicts the pod, which stays Terminating, and starts another.
func TestADeploymentWhoseNodeDied(t *testing.T) {
	const reason = "VolumeAttachedElsewhere"
	n, ctx := newNode(t, current, "heir"), t.Context()
	driver := n.startDriver()
	dead, err := n.cluster.AddWorker(ctx, "departed")
	must(t, err)
	must(t, driver.StartOn(ctx, dead))
	// Kubernetes evicts nothing in a zone where most nodes are down, as the other tests' are once they end.
	_, err = n.cluster.Kubectl(ctx, "label", "node", n.Name, dead.Name, corev1.LabelTopologyZone+"=own")
	must(t, err)
	source, err := driver.NewVolume(ctx, dead, "db")
	must(t, err)
	claim, err := dead.ClaimWith(ctx, "db", source, cluster.ClaimOptions{})
	must(t, err)
	must(t, n.cluster.Create(ctx, deploymentOn(dead.Pod("db", claim), dead.Name, n.Name)))
	old := n.awaitPodOn(dead.Name, dead.Name)
	must(t, n.cluster.AwaitRunning(ctx, dead.Name, old.Name))

	driver.StopAttacher()
	must(t, dead.PowerOff())
	pod := n.awaitPodOn(dead.Name, n.Name)
	cause := []string{"still attached to node departed, which is NotReady", "pod departed/" + old.Name + " is stuck Terminating", "kubectl sleuth volume pv-departed-db"}
	must(t, mentions(n.awaitEvent("Pod/"+pod.Name, string(reason)).Message, cause...))
	out := n.sleuth(1, "pod", pod.Name, "--namespace="+dead.Name)
	must(t, mentions(out, string(reason)+": ", cause[0], "kubectl sleuth volume pv/pv-departed-db"))
	if slices.ContainsFunc([]string{"Recreate", "stop that pod", "workload"}, func(blame string) bool { return strings.Contains(out, blame) }) {
		t.Errorf("the workload is blamed:\n%s", out)
	}
	n.awaitRaised(reason, pod.CreationTimestamp.Time, cause...)
	if condition := n.awaitStatus(conditionOf(reason), corev1.ConditionTrue); condition.LastTransitionTime.Sub(pod.CreationTimestamp.Time) > 3*time.Minute {
		t.Errorf("the condition came at %s, for a pod of %s", condition.LastTransitionTime, pod.CreationTimestamp)
	}
	if minorOf(t, currentVersion()) < 26 {
		return // The detach would take six minutes more.
	}

	must(t, mentions(n.sleuth(1, "volume", "pv-departed-db", shortTimeout), "kubectl taint node departed "+corev1.TaintNodeOutOfService))
	_, err = n.cluster.Kubectl(ctx, "taint", "node", dead.Name, corev1.TaintNodeOutOfService+"=nodeshutdown:NoExecute")
	must(t, err)
	driver.StartAttacher()
	n.wantRecovered(reason, dead.Name, pod.Name)
}
