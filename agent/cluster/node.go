package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"
)

// Node is all that bears on one node and its drain.
type Node struct {
	Basis
	Survey
	Name string
	Node Object[corev1.Node]
	// Pods are those on it. They are not Known if the user may read only those of one namespace, or none.
	Pods    List[corev1.Pod]
	Budgets List[policyv1.PodDisruptionBudget]
	// Volumes are those that have a VolumeAttachment to it, which is the only one that each lists.
	Volumes List[*Chain]
}

// Node fails only if nothing shows that the node exists. namespace is for a user who may not read the pods of all.
func (c *Client) Node(ctx context.Context, namespace, name string) (view Node, err error) {
	r, err := c.begin(ctx)
	if err != nil {
		return view, err
	}
	s, pods, podsErr := r.surveyPods(Selection{Namespace: namespace, AllNamespaces: true}, query{fields: fields.OneTermEqualSelector("spec.nodeName", name).String()})
	if podsErr != nil {
		r.miss(podResource.plural, podsErr)
	}
	view = Node{Name: name, Pods: List[corev1.Pod]{Items: pods, Known: podsErr == nil && s.namespace == ""}}
	view.Node, err = tryGet[corev1.Node](r, nodeResource, "", name)
	switch {
	case err != nil && podsErr != nil:
		return view, err
	case err != nil && s.Nodes.Known:
		r.miss("The Node", err)
	case view.Node.Value != nil:
		slim(view.Node.Value)
		s.nodes[name] = view.Node.Value
	}
	view.Volumes = s.volumesOn(name)
	// Pods and attachments can outlast their Node.
	if view.Node.Missing() && len(pods)+len(view.Volumes.Items) == 0 {
		return view, fmt.Errorf("there is no node %s", name)
	}

	s.alsoAsk = name
	s.examine(pods)
	s.addAttachersOf(view.Volumes.Items)
	view.Budgets, view.Survey = s.budgetsOf(pods), s.Survey
	view.Basis, err = s.end()
	return view, err
}

func (s *surveyor) volumesOn(node string) List[*Chain] {
	all := s.attachments()
	volumes := List[*Chain]{Known: all.Known}
	for _, a := range all.Items {
		if a.Spec.NodeName == node {
			volumes.Items = append(volumes.Items, &Chain{
				VolumeName: ptr.Deref(a.Spec.Source.PersistentVolumeName, ""), Attachments: List[storagev1.VolumeAttachment]{Items: []storagev1.VolumeAttachment{a}},
			})
		}
	}
	s.completeChains(volumes.Items)
	for _, chain := range volumes.Items {
		if volume := chain.Volume.Value; volume != nil && volume.Spec.ClaimRef != nil {
			chain.Namespace, chain.ClaimName = volume.Spec.ClaimRef.Namespace, volume.Spec.ClaimRef.Name
		}
	}
	return volumes
}

// addAttachersOf reads those that should be detaching one of the volumes.
func (s *surveyor) addAttachersOf(volumes []*Chain) {
	drivers := map[string]bool{}
	for _, chain := range volumes {
		if chain.Attachments.Items[0].DeletionTimestamp != nil && !slices.ContainsFunc(s.Attachers, func(a Attacher) bool { return a.Driver == chain.Driver() }) {
			drivers[chain.Driver()] = true
		}
	}
	s.Attachers = append(s.Attachers, s.attachers(slices.Sorted(maps.Keys(drivers)))...)
}

// budgetsOf reads those of the namespaces in which a drain would evict a pod.
func (s *surveyor) budgetsOf(pods []corev1.Pod) List[policyv1.PodDisruptionBudget] {
	namespaces := map[string]bool{}
	for i := range pods {
		if isDrained(&pods[i]) {
			namespaces[pods[i].Namespace] = true
		}
	}
	if len(namespaces) == 0 {
		return List[policyv1.PodDisruptionBudget]{Known: true}
	}
	return list(s.reader, query{resource: budgetResource, namespace: s.namespace}, func(b *policyv1.PodDisruptionBudget) bool { return namespaces[b.Namespace] })
}

// isDrained is false of the pods that kubectl drain leaves in place.
func isDrained(pod *corev1.Pod) bool {
	_, isMirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	owner := metav1.GetControllerOfNoCopy(pod)
	return !isMirror && (owner == nil || owner.Kind != "DaemonSet")
}
