package objects

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// schedulingOf is zero for a pod that has a node.
func schedulingOf(pod *corev1.Pod) (scheduling facts.Scheduling) {
	if pod.Spec.NodeName != "" {
		return scheduling
	}
	scheduling.Pending = true
	for _, gate := range pod.Spec.SchedulingGates {
		scheduling.Gates = append(scheduling.Gates, quote.Clean(gate.Name))
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status != corev1.ConditionTrue {
			scheduling.Refusal = quote.Clean(condition.Message)
		}
	}
	return scheduling
}

// nextContainer finds the first container, in the order in which the kubelet starts them, that neither runs nor has finished its work.
func nextContainer(pod *corev1.Pod) facts.Container {
	var previous time.Time
	for i, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		c := facts.Container{Name: status.Name, Image: quote.Clean(status.Image), Init: i < len(pod.Status.InitContainerStatuses), Since: previous, Restarts: int(status.RestartCount)}
		switch state := status.State; {
		case state.Running != nil && (!c.Init || isSidecar(pod, c.Name) && status.Started != nil && *status.Started):
			previous = state.Running.StartedAt.Time
			continue
		case state.Running != nil:
			c.Running, c.Since = true, state.Running.StartedAt.Time
		case state.Terminated != nil && !restartsAfter(pod, c, state.Terminated.ExitCode):
			previous = state.Terminated.FinishedAt.Time
			continue
		case state.Terminated != nil:
			c.Exited, c.ExitCode = state.Terminated.FinishedAt.Time, int(state.Terminated.ExitCode)
		case state.Waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, state.Waiting.Reason):
			c.Reason, c.Message = quote.Clean(state.Waiting.Reason), quote.Clean(quote.Innermost(state.Waiting.Message))
			if last := status.LastTerminationState.Terminated; last != nil {
				c.Exited, c.ExitCode = last.FinishedAt.Time, int(last.ExitCode)
			}
		}
		return c
	}
	return facts.Container{}
}

func isSidecar(pod *corev1.Pod, name string) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name == name && c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
	})
}

func restartsAfter(pod *corev1.Pod, c facts.Container, exitCode int32) bool {
	policy := pod.Spec.RestartPolicy
	return isSidecar(pod, c.Name) || (policy != corev1.RestartPolicyNever && exitCode != 0) || (policy == corev1.RestartPolicyAlways && !c.Init)
}

// deletionOf is zero for a pod that is not being deleted.
func deletionOf(pod *corev1.Pod) (deletion facts.Deletion) {
	if pod.DeletionTimestamp == nil {
		return deletion
	}
	deletion.Asked = pod.DeletionTimestamp.Time
	if grace := pod.DeletionGracePeriodSeconds; grace != nil {
		deletion.Asked, deletion.Released = deletion.Asked.Add(-time.Duration(*grace)*time.Second), *grace == 0
	}
	if len(pod.Finalizers) > 0 {
		deletion.Finalizers = quote.Clean(strings.Join(pod.Finalizers, ", "))
	}
	deletion.HasPreStop = slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Lifecycle != nil && c.Lifecycle.PreStop != nil })
	for _, status := range pod.Status.ContainerStatuses {
		if ended := status.State.Terminated; ended != nil && ended.FinishedAt.After(deletion.Stopped) {
			deletion.Stopped = ended.FinishedAt.Time
		}
	}
	return deletion
}

// Event converts one of Kubernetes' own Events on a pod.
func Event(event *corev1.Event) facts.PodEvent {
	times := []time.Time{event.LastTimestamp.Time, event.EventTime.Time}
	if event.Series != nil {
		times = append(times, event.Series.LastObservedTime.Time)
	}
	return facts.PodEvent{
		PodUID: string(event.InvolvedObject.UID), Reason: event.Reason, Message: quote.Clean(quote.Innermost(event.Message)),
		Warning: event.Type == corev1.EventTypeWarning, Time: slices.MaxFunc(times, time.Time.Compare),
	}
}
