// Package workloads converts Deployments and the like to facts. It is apart from package objects to keep their types out of the agent.
package workloads

import (
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// Workload is what a workload's own object shows. Its pods and its Events have the rest.
type Workload struct {
	facts.Workload
	UID types.UID
	// Controller is nil unless another object owns it.
	Controller *metav1.OwnerReference
	Selector   *metav1.LabelSelector
	// Labels are those of its pods.
	Labels map[string]string
}

func newWorkload(resource facts.Resource, kind string, meta *metav1.ObjectMeta, selector *metav1.LabelSelector, template *corev1.PodTemplateSpec) Workload {
	return Workload{
		Workload: facts.Workload{Object: facts.Object{Resource: resource, Namespace: meta.Namespace, Name: meta.Name}, Kind: kind},
		UID:      meta.UID, Controller: metav1.GetControllerOfNoCopy(meta), Selector: selector, Labels: template.Labels,
	}
}

func (w *Workload) count(wanted, created, ready int32) {
	w.Wanted, w.Missing, w.Ready = int(wanted), int(max(wanted-created, 0)), int(ready)
}

// Deployment leaves it to its ReplicaSets to show why a pod is missing.
func Deployment(d *appsv1.Deployment) Workload {
	w := newWorkload(facts.Deployments, "Deployment", &d.ObjectMeta, d.Spec.Selector, &d.Spec.Template)
	w.count(ptr.Deref(d.Spec.Replicas, 1), d.Status.Replicas, d.Status.ReadyReplicas)
	w.Unobserved, w.Paused = d.Status.ObservedGeneration < d.Generation, d.Spec.Paused
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentProgressing && c.Reason == "ReplicaSetCreateError" {
			w.Refusal, w.Missing = facts.Refusal{Error: c.Message, Since: c.LastTransitionTime.Time}, max(w.Missing, int(ptr.Deref(d.Spec.Replicas, 1)-d.Status.UpdatedReplicas))
		}
	}
	return w
}

// ReplicaSet converts one.
func ReplicaSet(rs *appsv1.ReplicaSet) Workload {
	w := newWorkload(facts.ReplicaSets, "ReplicaSet", &rs.ObjectMeta, rs.Spec.Selector, &rs.Spec.Template)
	w.count(ptr.Deref(rs.Spec.Replicas, 1), rs.Status.Replicas, rs.Status.ReadyReplicas)
	w.Unobserved = rs.Status.ObservedGeneration < rs.Generation
	for _, c := range rs.Status.Conditions {
		if c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue && c.Reason == "FailedCreate" {
			w.Refusal = facts.Refusal{Error: c.Message, Since: c.LastTransitionTime.Time}
		}
	}
	return w
}

// StatefulSet converts one.
func StatefulSet(set *appsv1.StatefulSet) Workload {
	w := newWorkload(facts.StatefulSets, "StatefulSet", &set.ObjectMeta, set.Spec.Selector, &set.Spec.Template)
	w.count(ptr.Deref(set.Spec.Replicas, 1), set.Status.Replicas, set.Status.ReadyReplicas)
	w.Unobserved = set.Status.ObservedGeneration < set.Generation
	return w
}

// DaemonSet converts one.
func DaemonSet(set *appsv1.DaemonSet) Workload {
	w := newWorkload(facts.DaemonSets, "DaemonSet", &set.ObjectMeta, set.Spec.Selector, &set.Spec.Template)
	w.count(set.Status.DesiredNumberScheduled, set.Status.CurrentNumberScheduled, set.Status.NumberReady)
	// An older controller writes no status while it fails to create a pod.
	if w.Unobserved = set.Status.ObservedGeneration < set.Generation; w.Unobserved {
		w.Missing = max(w.Missing, 1)
	}
	return w
}

// Job wants as many pods as may run at once, and none when it is suspended or over.
func Job(job *batchv1.Job) Workload {
	w := newWorkload(facts.Jobs, "Job", &job.ObjectMeta, job.Spec.Selector, &job.Spec.Template)
	w.Paused = ptr.Deref(job.Spec.Suspend, false)
	for _, c := range job.Status.Conditions {
		switch {
		case c.Status != corev1.ConditionTrue:
		case c.Type == batchv1.JobComplete, c.Type == batchv1.JobSuccessCriteriaMet:
			w.Complete = true
		case c.Type == batchv1.JobFailed, c.Type == batchv1.JobFailureTarget:
			w.Failure = facts.WorkloadFailure{Reason: quote.Clean(c.Reason), Message: quote.Clean(c.Message), Since: c.LastTransitionTime.Time}
		}
	}
	wanted := ptr.Deref(job.Spec.Parallelism, 1)
	switch {
	case w.Paused, w.Complete, w.Failure.Reason != "":
		wanted = 0
	case job.Spec.Completions != nil:
		wanted = min(wanted, max(*job.Spec.Completions-job.Status.Succeeded, 0))
	case job.Status.Succeeded > 0: // The queue is empty, and the others only finish.
		wanted = job.Status.Active
	}
	w.count(wanted, job.Status.Active, ptr.Deref(job.Status.Ready, job.Status.Active))
	return w
}
