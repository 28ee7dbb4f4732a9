//go:build root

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
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

var scratchVolume = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}

// templateOf is that of pods on this worker, with the label app=NAME.
func (n *node) templateOf(name string, volume corev1.VolumeSource) (metav1.ObjectMeta, *metav1.LabelSelector, corev1.PodTemplateSpec) {
	labels := map[string]string{"app": name}
	return metav1.ObjectMeta{Namespace: n.Name, Name: name}, &metav1.LabelSelector{MatchLabels: labels},
		corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: n.Pod(name, volume).Spec}
}

func (n *node) deploymentOf(name string, replicas int32, volume corev1.VolumeSource) *appsv1.Deployment {
	meta, selector, template := n.templateOf(name, volume)
	return &appsv1.Deployment{
		TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}, ObjectMeta: meta,
		Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: selector, Template: template},
	}
}

// budgetFor needs one of the pods with the label app=APP.
func (n *node) budgetFor(name, app string) *policyv1.PodDisruptionBudget {
	budget := &policyv1.PodDisruptionBudget{
		TypeMeta: metav1.TypeMeta{APIVersion: "policy/v1", Kind: "PodDisruptionBudget"}, ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, Name: name},
		Spec: policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
	}
	if n.cluster.Release.Minor < 21 {
		budget.APIVersion += "beta1"
	}
	return budget
}

func (n *node) claimOfClass(name, class string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		TypeMeta: cluster.CoreType("PersistentVolumeClaim"), ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &class, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		},
	}
}

// awaitFindings waits until the plugin has just these findings, each as "REASON NUMBER-OF-PODS", and returns them.
// It asks in the worker's namespace.
func (n *node) awaitFindings(args []string, want ...string) (findings []api.Finding) {
	n.t.Helper()
	await(n.t, func(context.Context) error {
		report, err := sleuthJSON[pluginReport](n, n.inNamespace(args...)...)
		var got []string
		for _, f := range report.Findings {
			got = append(got, fmt.Sprint(f.Reason, " ", len(f.Pods)))
		}
		if findings = report.Findings; !slices.Equal(got, want) {
			return errors.Join(err, fmt.Errorf("%q has %q, not %q: %+v", args, got, want, findings))
		}
		return err
	})
	return findings
}

func (n *node) inNamespace(args ...string) []string {
	return slices.Concat(args, []string{"--namespace=" + n.Name})
}

// awaitExplained waits for one object's findings to have the reason and the parts, and requires the exit status 1.
func (n *node) awaitExplained(object string, reason diagnose.Reason, parts ...string) {
	n.t.Helper()
	await(n.t, func(context.Context) error {
		out, status := n.trySleuth(n.inNamespace(object)...)
		if status != 1 {
			return fmt.Errorf("the exit status for %s is %d: %s", object, status, out)
		}
		return mentions(out, append(parts, string(reason)+": ")...)
	})
	n.sleuth(1, n.inNamespace(object)...)
}

func TestThePluginNeedsNoPodsName(t *testing.T) {
	n := newNode(t, current, "unnamed")
	_, absent := n.ConfigMap("absent")
	refused := n.deploymentOf("refused", 2, scratchVolume)
	refused.Spec.Template.Spec.ServiceAccountName = "nobody"
	must(t, n.cluster.Create(t.Context(),
		n.deploymentOf("well", 1, scratchVolume), n.budgetFor("well", "well"), n.deploymentOf("web", 2, absent), n.Pod("bare", absent), refused, n.claimOfClass("data", "unnamed-typo")))

	// Pods of different owners lack one ConfigMap.
	findings := n.awaitFindings([]string{"pods"}, "VolumeSourceMissing 3", "PodCreationFailed 0")
	must(t, mentions(n.sleuth(1, n.inNamespace("pods")...), "2 causes, with 3 stuck of 4 pods in namespace unnamed", "kubectl sleuth pod "+findings[0].Pods[0]))
	must(t, mentions(n.sleuth(1, n.inNamespace("pods", "--output=wide")...), "unnamed/bare  ", "ContainerCreating"))
	n.awaitFindings([]string{"pods", "--selector=app=web"}, "VolumeSourceMissing 2")
	must(t, mentions(n.sleuth(1, n.inNamespace("pods", "bare")...), "Pod unnamed/bare is ContainerCreating"))
	for _, spelling := range []string{"deploy/web", "Deployments.apps/web", "deployment.v1.apps web", "deploy web"} {
		n.awaitFindings(strings.Fields(spelling), "VolumeSourceMissing 2")
	}
	n.awaitExplained("deploy/refused", "PodCreationFailed", "cannot create 2 pods, because its ServiceAccount nobody does not exist", "kubectl create serviceaccount --namespace unnamed nobody")
	n.awaitExplained("pvc/data", "VolumeClaimNotReady", "its StorageClass unnamed-typo does not exist")
	n.awaitOutput(n.inNamespace("deploy/well"), "has 1 of 1 pod Ready. Nothing of it is stuck.")
	n.sleuth(0, n.inNamespace("deploy/well")...)
	must(t, mentions(n.sleuth(2, n.inNamespace("sts/web")...), "there is no statefulset web in namespace unnamed"))

	n.awaitExplained("node/unnamed", "DrainBlocked", "A drain would be blocked", "even with every pod healthy", "VolumeSourceMissing: ", "Probes that work: ")
	var report api.NodeReport
	must(t, yaml.UnmarshalStrict([]byte(n.sleuth(1, "node", n.Name, "--output=yaml")), &report))
	if blockers := report.Drain.Blockers; len(blockers) != 1 || !slices.Equal(blockers[0].Budgets, []string{"unnamed/well"}) || len(report.Probes) == 0 {
		t.Errorf("got %+v", report)
	}
}
