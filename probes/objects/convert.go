// Package objects converts API objects to facts. It makes no requests, and builds on every platform.
package objects

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Pod converts a pod for a caller that is not on its node, and so knows of no reboot.
func Pod(pod *corev1.Pod) facts.Pod { return PodOnNode(pod, time.Time{}) }

// PodOnNode keeps the part of a pod that the rules need, which has no values of variables, and no arguments of commands.
func PodOnNode(pod *corev1.Pod, booted time.Time) facts.Pod {
	staticUID, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	converted := facts.Pod{
		PodRef:     facts.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID)},
		Mirror:     mirror,
		DirUID:     string(pod.UID),
		Admitted:   pod.CreationTimestamp.Time,
		State:      stageOf(pod, booted),
		Needs:      containerNeeds(pod),
		Scheduling: schedulingOf(pod),
		Deletion:   deletionOf(pod),
		Unready:    unreadyOf(pod),
		Failure:    failureOf(pod),

		Controller:      controllerOf(pod),
		HostNetwork:     pod.Spec.HostNetwork,
		SharesProcesses: pod.Spec.ShareProcessNamespace != nil && *pod.Spec.ShareProcessNamespace,
		Sandbox:         sandboxSpecOf(pod),
		Addresses:       addressesOf(pod),
		SandboxReady:    sandboxReady(pod),
		Stops:           stopsOf(pod, booted),
	}
	converted.Next, converted.Later = nextContainers(pod)
	if mirror && IsPathElement(staticUID) {
		converted.DirUID = staticUID
	}
	if class := pod.Spec.RuntimeClassName; class != nil {
		converted.RuntimeClass = *class
	}
	converted.Stopped = hasStopped(pod)
	if pod.DeletionTimestamp != nil {
		converted.DeleteBy = pod.DeletionTimestamp.Time
	}
	if pod.Status.StartTime != nil {
		converted.Admitted = pod.Status.StartTime.Time
	}
	for _, volume := range pod.Spec.Volumes {
		converted.Volumes = append(converted.Volumes, convertVolume(pod, volume))
	}
	return converted
}

// hasStopped reports whether the pod has run and no longer does. A pod that never ran does not count, because a kubelet
// that waits for its volumes or its image may take minutes to notice its deletion.
func hasStopped(pod *corev1.Pod) (ran bool) {
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if container.State.Running != nil {
			return false
		}
		ran = ran || container.State.Terminated != nil || container.LastTerminationState.Terminated != nil
	}
	return ran
}

// IsPathElement reports whether a UID is safe to use in a path. It may come from an annotation that anyone can write.
func IsPathElement(uid string) bool {
	return uid != "" && !slices.ContainsFunc([]byte(uid), func(c byte) bool { return c == '/' || c == '.' })
}

func stageOf(pod *corev1.Pod, booted time.Time) facts.PodState {
	switch {
	case pod.Status.Phase == corev1.PodSucceeded, pod.Status.Phase == corev1.PodFailed:
		return facts.PodFinished
	case pod.DeletionTimestamp != nil:
		return facts.PodLeaving
	}
	stage := facts.PodCreating
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		state := container.State
		switch {
		case state.Terminated != nil && (state.Terminated.Reason == "Unknown" || state.Terminated.FinishedAt.Time.Before(booted)):
			// A reboot stopped this container, and the pod's volumes must be mounted again.
		case state.Terminated != nil && isInit(pod, container.Name) && state.Terminated.ExitCode == 0:
			// The next container may still lack its configuration.
		case state.Waiting == nil && (state.Running != nil || state.Terminated != nil),
			state.Waiting != nil && state.Waiting.Reason == "CrashLoopBackOff":
			return facts.PodStarted
		case state.Waiting != nil && !isPlainWait(state.Waiting.Reason):
			stage = facts.PodConfiguring
		}
	}
	return stage
}

func isInit(pod *corev1.Pod, name string) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == name })
}

// needs collects the objects of one namespace, each once.
type needs struct {
	namespace string
	objects   []facts.Object
}

func (n *needs) add(resource facts.Resource, name string) {
	if object := (facts.Object{Resource: resource, Namespace: n.namespace, Name: name}); !slices.Contains(n.objects, object) {
		n.objects = append(n.objects, object)
	}
}

func convertVolume(pod *corev1.Pod, volume corev1.Volume) facts.Volume {
	converted := facts.Volume{Name: volume.Name, Unused: !isUsed(pod, volume.Name), Source: inlineSourceOf(pod.Namespace, volume.VolumeSource)}
	n := needs{namespace: pod.Namespace}
	switch {
	case volume.PersistentVolumeClaim != nil:
		converted.Claim = volume.PersistentVolumeClaim.ClaimName
		n.add(facts.Claims, converted.Claim)
	case volume.Ephemeral != nil:
		converted.Claim = pod.Name + "-" + volume.Name
		n.add(facts.Claims, converted.Claim)
	case volume.CSI != nil:
		converted.Driver = volume.CSI.Driver
	case volume.HostPath != nil:
		converted.HostPath = volume.HostPath.Path
	case volume.Secret != nil:
		n.add(facts.Secrets, volume.Secret.SecretName)
	case volume.ConfigMap != nil:
		n.add(facts.ConfigMaps, volume.ConfigMap.Name)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			switch {
			case source.Secret != nil:
				n.add(facts.Secrets, source.Secret.Name)
			case source.ConfigMap != nil:
				n.add(facts.ConfigMaps, source.ConfigMap.Name)
			case source.ServiceAccountToken != nil:
				n.add(facts.ServiceAccounts, cmp.Or(pod.Spec.ServiceAccountName, "default"))
			}
		}
	}
	converted.Needs = n.objects
	return converted
}

func isUsed(pod *corev1.Pod, volume string) bool {
	uses := func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume }) ||
			slices.ContainsFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == volume })
	}
	return slices.ContainsFunc(pod.Spec.InitContainers, uses) || slices.ContainsFunc(pod.Spec.Containers, uses) ||
		slices.ContainsFunc(pod.Spec.EphemeralContainers, func(c corev1.EphemeralContainer) bool { return uses(corev1.Container(c.EphemeralContainerCommon)) })
}

// containerNeeds leaves out ephemeral containers, whose objects the Node authorizer ignores before 1.33.
func containerNeeds(pod *corev1.Pod) []facts.Object {
	n := needs{namespace: pod.Namespace}
	for _, secret := range pod.Spec.ImagePullSecrets {
		n.add(facts.Secrets, secret.Name)
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, source := range container.EnvFrom {
			if source.SecretRef != nil {
				n.add(facts.Secrets, source.SecretRef.Name)
			}
			if source.ConfigMapRef != nil {
				n.add(facts.ConfigMaps, source.ConfigMapRef.Name)
			}
		}
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
				n.add(facts.Secrets, from.SecretKeyRef.Name)
			} else if from != nil && from.ConfigMapKeyRef != nil {
				n.add(facts.ConfigMaps, from.ConfigMapKeyRef.Name)
			}
		}
	}
	return n.objects
}
