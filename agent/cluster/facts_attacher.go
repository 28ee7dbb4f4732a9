package cluster

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/utils/ptr"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func addAttacher(c *facts.Cluster, a Attacher) {
	out := facts.Attacher{Driver: a.Driver, Lease: facts.AttacherLease{Presence: a.Lease.presence(), Read: a.Read}, AllPods: a.Pods.Known}
	if lease := a.Lease.Value; lease != nil {
		out.Lease.Namespace, out.Lease.Name, out.Lease.Holder = lease.Namespace, lease.Name, ptr.Deref(lease.Spec.HolderIdentity, "")
		out.Lease.Renewed = utc(ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time)
		out.Lease.Duration = time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	}
	var replicas []corev1.Pod
	for _, pod := range a.Pods.Items {
		container, isReplica := attacherContainer(&pod), !isFinished(&pod) && pod.DeletionTimestamp == nil
		out.Pods = append(out.Pods, facts.AttacherPod{
			PodRef: facts.PodRef{Namespace: pod.Namespace, Name: pod.Name}, Node: pod.Spec.NodeName, State: podState(&pod), Container: container,
			Pending: pod.Status.Phase == corev1.PodPending, Replica: isReplica,
			Running: pod.DeletionTimestamp == nil &&
				slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.Name == container && c.State.Running != nil }),
		})
		if isReplica {
			replicas = append(replicas, pod)
		}
	}
	if len(replicas) > 0 {
		pod := &replicas[0]
		out.NoBudget = a.Budgets.Known && !slices.ContainsFunc(a.Budgets.Items, func(b policyv1.PodDisruptionBudget) bool { return covers(b, pod) })
		out.Selector = selectorOf(replicas, a.Neighbours)
		if owner := metav1.GetControllerOf(pod); owner != nil {
			out.WorkloadKind, out.WorkloadName = strings.ToLower(owner.Kind), owner.Name
			if deployment, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); ok {
				out.WorkloadKind, out.WorkloadName = "deployment", deployment
			}
		}
	}
	c.Attachers = append(c.Attachers, out)
}

func covers(budget policyv1.PodDisruptionBudget, pod *corev1.Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	// An empty selector takes in every pod in policy/v1, and none in the beta. The status shows which.
	return err == nil && selector.Matches(labels.Set(pod.Labels)) && (!selector.Empty() || budget.Status.ExpectedPods > 0)
}

// lastingLabels are those, with any prefix, that say what a pod is, and so stay the same through an upgrade.
var lastingLabels = []string{"app", "k8s-app", "name", "instance", "release", "component", "role", "tier", "control-plane"}

// selectorOf selects the replicas and none of the others, or is empty.
// A budget that takes in a DaemonSet's pods, such as the node plugin's, allows no eviction at all.
func selectorOf(replicas []corev1.Pod, others []labels.Set) string {
	shared := labels.Set(maps.Clone(replicas[0].Labels))
	maps.DeleteFunc(shared, func(key, _ string) bool { return !slices.Contains(lastingLabels, path.Base(key)) })
	plain := shared.AsSelector()
	// Some drivers give all of their pods the same labels. Only a Deployment's have this one.
	ofDeployment, _ := labels.NewRequirement(appsv1.DefaultDeploymentUniqueLabelKey, selection.Exists, nil)
	for _, selector := range []labels.Selector{plain, plain.Add(*ofDeployment)} {
		if len(shared) > 0 && !slices.ContainsFunc(others, func(other labels.Set) bool { return selector.Matches(other) }) &&
			!slices.ContainsFunc(replicas, func(pod corev1.Pod) bool { return !selector.Matches(labels.Set(pod.Labels)) }) {
			return selector.String()
		}
	}
	return ""
}
