package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
	"github.com/nodesleuth/nodesleuth/probes/objects/workloads"
)

// Workload is all that bears on one workload and its pods.
type Workload struct {
	Basis
	Survey
	Workload facts.Workload
}

// A workloadKind reads the objects of one resource.
type workloadKind struct {
	resource
	get    func(r *reader, namespace, name string) (Object[workloads.Workload], error)
	getAll func(*reader, []key) []workloads.Workload
}

var workloadKinds = map[facts.Resource]workloadKind{
	facts.Deployments:  newWorkloadKind(resource{"deployments", "Deployments", apps}, workloads.Deployment),
	facts.ReplicaSets:  newWorkloadKind(resource{"replicasets", "ReplicaSets", apps}, workloads.ReplicaSet),
	facts.StatefulSets: newWorkloadKind(resource{"statefulsets", "StatefulSets", apps}, workloads.StatefulSet),
	facts.DaemonSets:   newWorkloadKind(resource{"daemonsets", "DaemonSets", apps}, workloads.DaemonSet),
	facts.Jobs:         newWorkloadKind(resource{"jobs", "Jobs", []string{"/apis/batch/v1"}}, workloads.Job),
}

func newWorkloadKind[T any, P interface {
	*T
	metav1.Object
}](kind resource, convert func(*T) workloads.Workload) workloadKind {
	return workloadKind{
		resource: kind,
		get: func(r *reader, namespace, name string) (Object[workloads.Workload], error) {
			object, err := tryGet[T](r, kind, namespace, name)
			if object.Value == nil {
				return Object[workloads.Workload]{Known: object.Known}, err
			}
			return known(new(convert(object.Value))), nil
		},
		getAll: func(r *reader, keys []key) (found []workloads.Workload) {
			for _, object := range getAll[T, P](r, kind, keys) {
				if object.Value != nil {
					found = append(found, convert(object.Value))
				}
			}
			slices.SortFunc(found, func(a, b workloads.Workload) int {
				return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
			})
			return found
		},
	}
}

// Workload takes a Deployment, ReplicaSet, StatefulSet, DaemonSet or Job. It fails only if that or its pods cannot be read.
func (c *Client) Workload(ctx context.Context, resource facts.Resource, namespace, name string) (view Workload, err error) {
	r, err := c.begin(ctx)
	if err != nil {
		return view, err
	}
	object, err := workloadKinds[resource].get(r, namespace, name)
	if err != nil {
		return view, err
	} else if object.Missing() {
		return view, fmt.Errorf("there is no %s %s in namespace %s", strings.TrimSuffix(string(resource), "s"), name, namespace)
	}
	w := *object.Value
	selector, err := metav1.LabelSelectorAsSelector(w.Selector)
	if err != nil {
		return view, fmt.Errorf("the selector of %s: %w", name, err)
	}

	sets := List[workloads.Workload]{Known: true}
	if resource == facts.Deployments {
		sets.Known = list(r, query{resource: workloadKinds[facts.ReplicaSets].resource, namespace: namespace, labels: selector.String()}, func(rs *appsv1.ReplicaSet) bool {
			if set := workloads.ReplicaSet(rs); set.Controller != nil && set.Controller.UID == w.UID {
				sets.Items = append(sets.Items, set)
			}
			return false
		}).Known
	}
	s := r.newSurveyor(namespace)
	// A Job that has not succeeded is explained by the pods that it has lost.
	s.withFailed = resource == facts.Jobs && !w.Complete
	// Selectors can overlap, so it goes by the owners.
	pods, err := s.listPods(query{labels: selector.String()}, func(pod *corev1.Pod) bool {
		return owns(w, sets.Items, pod) || (!sets.Known && objects.Pod(pod).Controller == "Deployment/"+name)
	})
	if err != nil {
		return view, err
	}
	s.examine(pods)
	view.Workload, view.Survey = s.workloadFacts(w, sets.Items, pods), s.Survey
	view.Basis, err = s.end()
	return view, err
}

// owns takes the ReplicaSets of a Deployment.
func owns(w workloads.Workload, sets []workloads.Workload, pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && (owner.UID == w.UID || slices.ContainsFunc(sets, func(set workloads.Workload) bool { return set.UID == owner.UID }))
}

// workloadFacts adds what the workload's pods and Events show, and the ReplicaSets of a Deployment.
func (s *surveyor) workloadFacts(w workloads.Workload, sets []workloads.Workload, pods []corev1.Pod) facts.Workload {
	out := w.Workload
	out.Refusal = latestRefusal(out.Refusal, s.events[w.UID])
	// In a rollout the old pods can all be there, while the new ReplicaSet lacks its own.
	for _, set := range sets {
		if set.Missing > 0 && set.Refusal.Error != "" {
			out.Missing, out.Refusal = max(out.Missing, set.Missing), latestRefusal(set.Refusal, s.events[set.UID])
		}
	}
	for i := range pods {
		pod := &pods[i]
		if created := pod.CreationTimestamp.Time; created.After(out.NewestPod) {
			out.NewestPod = created
		}
		if pod.Status.Phase == corev1.PodFailed {
			out.FailedPods++
		}
	}
	return out
}

// latestRefusal prefers the text of an Event, since a condition keeps that of the first failure.
func latestRefusal(condition facts.Refusal, events []corev1.Event) facts.Refusal {
	failures := newestFirst(slices.DeleteFunc(slices.Clone(events), func(event corev1.Event) bool { return !isFailedCreate(event) }))
	if len(failures) == 0 {
		return condition
	}
	latest := failures[0]
	if condition.Error != "" {
		return facts.Refusal{Error: latest.Message, Since: condition.Since}
	}
	since := slices.MinFunc(failures, func(a, b corev1.Event) int { return firstSeen(a).Compare(firstSeen(b)) })
	return facts.Refusal{Error: latest.Message, Since: firstSeen(since), Last: lastSeen(latest)}
}

func firstSeen(event corev1.Event) time.Time {
	return cmp.Or(event.FirstTimestamp.Time, event.EventTime.Time, event.CreationTimestamp.Time)
}
