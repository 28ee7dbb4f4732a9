package cluster

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// newFacts starts the facts of one command with the nodes that were listed.
func newFacts(scope facts.Scope, basis Basis, nodes List[corev1.Node]) *facts.Cluster {
	c := &facts.Cluster{Time: basis.Now, Scope: scope, KubectlFlags: basis.KubectlFlags, Nodes: map[string]facts.ClusterNode{}, AllNodes: nodes.Known}
	if basis.Version != nil {
		c.Version = facts.Version{Minor: int(basis.Version.Minor()), Patch: int(basis.Version.Patch())}
	}
	for i, node := range nodes.Items {
		addNode(c, node.Name, known(&nodes.Items[i]), false)
	}
	return c
}

// addNode replaces an earlier reading of the node, but keeps the addresses that it had.
func addNode(c *facts.Cluster, name string, object Object[corev1.Node], answered bool) {
	out := facts.ClusterNode{Name: name, State: facts.NodeNotSeen, Answered: answered, Addresses: c.Nodes[name].Addresses}
	if object.Missing() {
		out.State = facts.NodeDeleted
	} else if node := object.Value; node != nil {
		ready := conditionOf(node, corev1.NodeReady)
		out.State, out.Since = facts.NodeNotReady, utc(cmp.Or(ready.LastTransitionTime, node.CreationTimestamp).Time)
		if isReady(node) {
			out.State = facts.NodeReady
		}
		out.KubeletReports, out.Cordoned, out.ProviderID, out.Labels = kubeletReports(node), node.Spec.Unschedulable, node.Spec.ProviderID, node.Labels
		_, out.Heartbeat = agentConditions(node)
		for _, taint := range node.Spec.Taints {
			if taint.Key == corev1.TaintNodeOutOfService && c.Version.MayBeAtLeast(facts.OutOfServiceFrom) && out.OutOfService == "" {
				out.OutOfService = cmp.Or(string(taint.Effect), "none")
			}
		}
		// A condition that is not False can quote a tenant's text.
		if rbd := conditionOf(node, corev1.NodeConditionType(diagnose.RBDProblem)); rbd.Status == corev1.ConditionFalse {
			out.CephAddress = diagnose.CephAddressIn(rbd.Message)
			out.Addresses = append(out.Addresses, out.CephAddress.String())
		}
		for _, address := range node.Status.Addresses {
			out.Addresses = append(out.Addresses, address.Address)
		}
		for _, volume := range node.Status.VolumesInUse {
			out.VolumesInUse = append(out.VolumesInUse, string(volume))
		}
	}
	c.Nodes[name] = out
}

func addStatuses(c *facts.Cluster, name string, statuses *facts.Statuses) {
	if node, ok := c.Nodes[name]; ok {
		node.Statuses = statuses
		c.Nodes[name] = node
	}
}

// addPod takes the nodes that the pod might be given.
func addPod(c *facts.Cluster, pod *corev1.Pod, claimed []*facts.ClusterVolume, nodes []corev1.Node) {
	out := facts.ClusterPod{
		Pod: objects.Pod(pod), Node: pod.Spec.NodeName, Status: podState(pod), Created: pod.CreationTimestamp.Time, KeepsAttached: keepsAttached(pod), Claimed: claimed,
		Pending: pod.Status.Phase == corev1.PodPending, Ready: isPodReady(pod),
	}
	for _, container := range pod.Spec.Containers {
		out.Images = append(out.Images, container.Image)
	}
	if refused := refusal(pod); refused != nil {
		out.Refused, out.Refusal, out.RefusedSince = true, refused.Message, refused.LastTransitionTime.Time
		affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
		for i, node := range nodes {
			if selected, _ := affinity.Match(&nodes[i]); !selected {
				out.Unselected = append(out.Unselected, node.Name)
			}
		}
	}
	c.Pods = append(c.Pods, out)
}

// refusal is the scheduler's condition on a pod for which it has found no node. It is nil for any other pod.
func refusal(pod *corev1.Pod) *corev1.PodCondition {
	for i, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable && pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

// podState is much like kubectl's STATUS.
func podState(pod *corev1.Pod) string {
	switch {
	case pod.DeletionTimestamp != nil:
		return "Terminating"
	case refusal(pod) != nil:
		return "Unschedulable"
	case pod.Status.Reason != "":
		return pod.Status.Reason
	case len(pod.Spec.SchedulingGates) > 0:
		return corev1.PodReasonSchedulingGated
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil && waiting.Reason != "" {
			return waiting.Reason
		}
	}
	return string(pod.Status.Phase)
}

// keepsAttached is the attach controller's view of a pod. It gives up one that is being deleted once no container runs.
func keepsAttached(pod *corev1.Pod) bool {
	status := pod.Status
	mayRun := slices.ContainsFunc(slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses),
		func(c corev1.ContainerStatus) bool { return c.State.Terminated == nil && c.State.Waiting == nil })
	return !isFinished(pod) && (pod.DeletionTimestamp == nil || mayRun)
}

func isFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func isPodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

func isReady(node *corev1.Node) bool {
	return conditionOf(node, corev1.NodeReady).Status == corev1.ConditionTrue
}

func kubeletReports(node *corev1.Node) bool {
	return isReady(node) || conditionOf(node, corev1.NodeReady).Status == corev1.ConditionFalse
}

// conditionOf gives the zero value if the node has none of that type.
func conditionOf(node *corev1.Node, name corev1.NodeConditionType) corev1.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == name }); i >= 0 {
		return node.Status.Conditions[i]
	}
	return corev1.NodeCondition{}
}

func utc(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }
