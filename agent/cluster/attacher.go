package cluster

import (
	"regexp"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Attacher is what can be found of one CSI driver's external-attacher.
type Attacher struct {
	Driver string
	Lease  Object[coordinationv1.Lease]
	// Read is when the lease was.
	Read time.Time
	Pods List[corev1.Pod]
	// Neighbours has the labels of each other pod in their namespace.
	Neighbours []labels.Set
	// Budgets are those of the pods' namespace.
	Budgets List[policyv1.PodDisruptionBudget]
}

const leasePrefix = "external-attacher-leader-"

var notInLeases = regexp.MustCompile(`[^a-zA-Z0-9-]`)

// inLease spells a driver's or a host's name as leader election does.
func inLease(name string) string { return notInLeases.ReplaceAllString(name, "-") }

// attacherContainer names the pod's external-attacher. It is empty if there is none.
func attacherContainer(pod *corev1.Pod) string {
	for _, container := range pod.Spec.Containers {
		if both := container.Name + " " + container.Image; strings.Contains(both, "csi-attacher") || strings.Contains(both, "external-attacher") {
			return container.Name
		}
	}
	return ""
}

// attachers looks for pods in the namespace of each driver's lease. Only a driver without one costs a list of all pods.
func (r *reader) attachers(drivers []string) []Attacher {
	if len(drivers) == 0 {
		return nil
	}
	read := r.now()
	leases := list(r, query{resource: leaseResource, fields: "metadata.namespace!=" + corev1.NamespaceNodeLease},
		func(lease *coordinationv1.Lease) bool { return strings.HasPrefix(lease.Name, leasePrefix) })
	podsIn, budgetsIn := map[string]List[corev1.Pod]{}, map[string]List[policyv1.PodDisruptionBudget]{}
	var attachers []Attacher
	for _, driver := range drivers {
		a := Attacher{Driver: driver, Read: read, Lease: Object[coordinationv1.Lease]{Value: latestLease(leases.Items, driver), Known: leases.Known}}
		var namespace string
		if a.Lease.Value != nil {
			namespace = a.Lease.Value.Namespace
		}
		if _, ok := podsIn[namespace]; !ok {
			podsIn[namespace] = r.podsBesideAttachers(namespace)
		}
		all := podsIn[namespace]
		candidates := slices.DeleteFunc(slices.Clone(all.Items), func(pod corev1.Pod) bool { return attacherContainer(&pod) == "" })
		if a.Pods = (List[corev1.Pod]{Items: a.choose(candidates, leases.Items), Known: all.Known}); len(a.Pods.Items) > 0 {
			namespace, a.Neighbours = a.Pods.Items[0].Namespace, a.neighboursIn(all.Items)
			if _, ok := budgetsIn[namespace]; !ok {
				budgetsIn[namespace] = list[policyv1.PodDisruptionBudget](r, query{resource: budgetResource, namespace: namespace}, nil)
			}
			a.Budgets = budgetsIn[namespace]
		}
		attachers = append(attachers, a)
	}
	return attachers
}

// podsBesideAttachers gives the pods of a namespace, or of all. Those without an attacher have only their names and labels.
func (r *reader) podsBesideAttachers(namespace string) List[corev1.Pod] {
	reduce := func(pod *corev1.Pod) bool {
		if attacherContainer(pod) == "" {
			*pod = corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, Labels: pod.Labels}}
		}
		return true
	}
	if r.allPods == nil {
		return list(r, query{resource: podResource, namespace: namespace, atOnce: true}, reduce)
	}
	found := List[corev1.Pod]{Known: true}
	for _, pod := range r.allPods {
		if (namespace == "" || pod.Namespace == namespace) && reduce(&pod) {
			found.Items = append(found.Items, pod)
		}
	}
	return found
}

func (a Attacher) neighboursIn(pods []corev1.Pod) (others []labels.Set) {
	for _, pod := range pods {
		if pod.Namespace == a.Pods.Items[0].Namespace && !slices.ContainsFunc(a.Pods.Items, func(own corev1.Pod) bool { return own.Name == pod.Name }) {
			others = append(others, pod.Labels)
		}
	}
	return others
}

// latestLease passes over one that an earlier installation left in another namespace.
func latestLease(leases []coordinationv1.Lease, driver string) (latest *coordinationv1.Lease) {
	for i, lease := range leases {
		if lease.Name == leasePrefix+inLease(driver) && (latest == nil || latest.Spec.RenewTime == nil || latest.Spec.RenewTime.Before(lease.Spec.RenewTime)) {
			latest = &leases[i]
		}
	}
	return latest
}

// choose finds the driver's pods among those of all attachers. Nothing in the API ties the two, so it goes by the
// lease's holder and that pod's siblings, and by the driver's name in a spec; or else by there being no other lease there.
func (a Attacher) choose(pods []corev1.Pod, leases []coordinationv1.Lease) []corev1.Pod {
	lease := a.Lease.Value
	chosen := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return !isSiblingOfHolder(&pod, lease) && !mentions(&pod, a.Driver) })
	if len(chosen) > 0 || lease == nil || slices.ContainsFunc(leases, func(other coordinationv1.Lease) bool {
		return other.Namespace == lease.Namespace && other.Name != lease.Name
	}) {
		return chosen
	}
	return pods
}

func isSiblingOfHolder(pod *corev1.Pod, lease *coordinationv1.Lease) bool {
	if lease == nil || lease.Spec.HolderIdentity == nil {
		return false
	}
	holder, workload := *lease.Spec.HolderIdentity, strings.TrimSuffix(pod.GenerateName, pod.Labels["pod-template-hash"]+"-")
	if !strings.HasSuffix(workload, "-") {
		workload = pod.GenerateName
	}
	return holder == inLease(pod.Name) || (workload != "" && strings.HasPrefix(holder, inLease(workload)))
}

// mentions looks for the whole name, as one driver's often ends in another's.
func mentions(pod *corev1.Pod, driver string) bool {
	var texts []string
	for _, container := range pod.Spec.Containers {
		texts = slices.Concat(texts, container.Command, container.Args)
		for _, variable := range container.Env {
			texts = append(texts, variable.Value)
		}
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.HostPath != nil {
			texts = append(texts, volume.HostPath.Path)
		}
	}
	return slices.Contains(strings.FieldsFunc(strings.Join(texts, " "), func(r rune) bool { return strings.ContainsRune(" =/", r) }), driver)
}
