package objects

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// controllerOf names the pod's workload. The ReplicaSets of one Deployment count as one.
func controllerOf(pod *corev1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == "Node" {
		return ""
	}
	if name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels["pod-template-hash"]); ok && owner.Kind == "ReplicaSet" {
		return "Deployment/" + name
	}
	return owner.Kind + "/" + owner.Name
}

func sandboxReady(pod *corev1.Pod) time.Time {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReadyToStartContainers && condition.Status == corev1.ConditionTrue {
			return condition.LastTransitionTime.Time
		}
	}
	return time.Time{}
}

// stopsOf returns the runs that began in this boot. It goes by the start, because a run that a reboot ended has a finish time after the boot.
func stopsOf(pod *corev1.Pod, booted time.Time) []facts.Stop {
	var stops []facts.Stop
	for _, container := range pod.Status.ContainerStatuses {
		run := container.State.Terminated
		if run == nil {
			run = container.LastTerminationState.Terminated
		}
		if run == nil || !run.StartedAt.After(booted) {
			continue
		}
		stop := facts.Stop{
			Container: container.Name, Started: run.StartedAt.Time, Finished: run.FinishedAt.Time,
			ExitCode: int(run.ExitCode), OutOfMemory: run.Reason == "OOMKilled", Earlier: int(container.RestartCount),
		}
		if running := container.State.Running; running != nil {
			stop.Resumed, stop.Earlier = running.StartedAt.Time, max(0, stop.Earlier-1)
		}
		stops = append(stops, stop)
	}
	return stops
}
