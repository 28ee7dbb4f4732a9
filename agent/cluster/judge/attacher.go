package judge

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
)

const (
	singleReplica = "a single replica"
	noBudget      = "no disruption budget"
	// leaseSlack covers a change of leader, and a skewed clock.
	leaseSlack = 30 * time.Second
)

func attacherOf(a cluster.Attacher) Attacher {
	out := Attacher{Driver: a.Driver, Health: HealthUnknown, Pods: []AttacherPod{}, Risks: []string{}}
	var running int
	for i := range a.Pods.Items {
		pod := &a.Pods.Items[i]
		out.Pods = append(out.Pods, AttacherPod{Name: nameOf(pod), Node: pod.Spec.NodeName, State: podState(pod)})
		if slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
			return c.Name == cluster.AttacherContainer(pod) && c.State.Running != nil && pod.DeletionTimestamp == nil
		}) {
			running++
		}
	}

	switch lease := a.Lease.Value; {
	case lease != nil:
		out.Lease = &Lease{Name: lease.Namespace + "/" + lease.Name, Holder: orZero(lease.Spec.HolderIdentity), Renewed: utc(orZero(lease.Spec.RenewTime).Time)}
		out.Health, out.Because = Working, out.Lease.Holder+" holds its leader lease"
		if a.Read.Sub(out.Lease.Renewed) > time.Duration(orZero(lease.Spec.LeaseDurationSeconds))*time.Second+leaseSlack {
			out.Health, out.Because = NotWorking, "its leader lease was last renewed "+words.Age(out.Lease.Renewed, a.Read)+" ago"
		} else if out.Lease.Holder == "" {
			out.Health, out.Because = HealthUnknown, "its leader has just given up the lease"
		}
		if out.Health == NotWorking && a.Pods.Known && running == 0 {
			out.Because += ", and no pod of it runs"
		}
	case running > 0:
		out.Because = "it runs in " + words.Count(running, "pod") + ", but no leader lease was seen to show that it works"
	case a.Pods.Known && len(out.Pods) > 0:
		out.Health, out.Because = NotWorking, "no pod of it runs"
	case a.Pods.Known && a.Lease.Known:
		out.Because = "neither a pod nor a leader lease of it was found; it may run outside the cluster"
	default:
		out.Because = "its pods or its leader lease could not be read"
	}

	replicas := replicasOf(a)
	if a.Pods.Known && len(replicas) == 1 {
		out.Risks = append(out.Risks, singleReplica)
	}
	if a.Budgets.Known && len(replicas) > 0 && !slices.ContainsFunc(a.Budgets.Items, func(b policyv1.PodDisruptionBudget) bool { return covers(b, &replicas[0]) }) {
		out.Risks = append(out.Risks, noBudget)
	}
	return out
}

func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

// replicasOf leaves out the pods that have been replaced, or are about to be.
func replicasOf(a cluster.Attacher) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(a.Pods.Items), func(pod corev1.Pod) bool { return cluster.IsFinished(&pod) || pod.DeletionTimestamp != nil })
}

func covers(budget policyv1.PodDisruptionBudget, pod *corev1.Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	// An empty selector takes in every pod in policy/v1, and none in the beta. The status shows which.
	return err == nil && selector.Matches(labels.Set(pod.Labels)) && (!selector.Empty() || budget.Status.ExpectedPods > 0)
}
