package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// drain sorts out which of the findings block a drain. c has the pods that it would evict.
func (view Node) drain(c *facts.Cluster, findings []api.Finding) api.Drain {
	drain := api.Drain{
		Cordoned: c.Node(view.Name).Cordoned, Pods: len(c.Pods), AllSeen: view.Pods.Known && view.Budgets.Known && view.Volumes.Known && view.Node.Known,
		Blockers: []api.Blocker{}, Unmanaged: []string{}, LocalData: []string{}, Attached: []string{},
	}
	var blocked []string
	for _, f := range findings {
		if blocker, ok := blockerOf(c, f); ok {
			drain.Blockers, blocked = append(drain.Blockers, blocker), append(blocked, blocker.Volumes...)
		}
	}
	for i := range view.Pods.Items {
		pod := &view.Pods.Items[i]
		if !isDrained(pod) || isFinished(pod) {
			continue
		}
		if metav1.GetControllerOfNoCopy(pod) == nil {
			drain.Unmanaged = append(drain.Unmanaged, pod.Namespace+"/"+pod.Name)
		}
		if slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.EmptyDir != nil }) {
			drain.LocalData = append(drain.LocalData, pod.Namespace+"/"+pod.Name)
		}
	}
	drain.Attached = append(drain.Attached, slices.DeleteFunc(view.leftAttached(), func(name string) bool { return slices.Contains(blocked, name) })...)
	return drain
}

func blockerOf(c *facts.Cluster, f api.Finding) (api.Blocker, bool) {
	blocker, entry := api.Blocker{Reason: f.Reason, Pods: []string{}, Volumes: []string{}, Budgets: []string{}}, entryOf(f)
	for _, object := range f.Objects {
		if object.Resource == facts.Budgets {
			blocker.Budgets = append(blocker.Budgets, object.Namespace+"/"+object.Name)
		}
	}
	for _, pod := range c.Pods {
		// No pod can leave a node whose kubelet does not work.
		leaves := !pod.DeleteBy.IsZero() || c.Node(pod.Node).State.IsDown() || entry.NodeWide
		if slices.Contains(f.Pods, pod.String()) && (leaves || len(blocker.Budgets) > 0) {
			blocker.Pods = append(blocker.Pods, pod.String())
		}
	}
	isLeaving := func(volume *facts.ClusterVolume) bool { return slices.Contains(f.Volumes, volume.Name) }
	switch {
	case len(blocker.Budgets) > 0:
		blocker.Kind = api.BudgetBlocker
	case len(f.Volumes) > 0 && (slices.Contains(diagnose.Stopping, f.Stage) || slices.ContainsFunc(c.Volumes, isLeaving)),
		entry.Breaks == diagnose.PartAttachment && len(blocker.Pods) > 0:
		blocker.Kind, blocker.Volumes = api.VolumeBlocker, f.Volumes
	case len(blocker.Pods) > 0, entry.NodeWide && f.Condition != "" && len(c.Pods) > 0:
		blocker.Kind = api.PodBlocker
	}
	return blocker, blocker.Kind != ""
}

// leftAttached names the volumes that are attached, though no pod on the node uses them. An in-tree one has the name in the Node's status.
func (view Node) leftAttached() (names []string) {
	node := view.Node.Value
	if node == nil || !view.Pods.Known {
		return nil
	}
	for _, chain := range view.Volumes.Items {
		if chain.Volume.Value != nil && !view.isUsed(chain) {
			names = append(names, chain.VolumeName)
		}
	}
	for _, volume := range node.Status.VolumesAttached {
		if !slices.Contains(node.Status.VolumesInUse, volume.Name) && !slices.ContainsFunc(view.Volumes.Items, func(chain *Chain) bool { return chain.isCalled(volume.Name) }) {
			names = append(names, string(volume.Name))
		}
	}
	return names
}
