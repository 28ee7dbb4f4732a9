//go:build linux

package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

func failingCNI(command fault.CNICommand) workerFault {
	return func(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
		return fault.FailCNI(ctx, w, command, "connection is unauthorized: Unauthorized", fault.AllPods)
	}
}

func hangingCNI(command fault.CNICommand) workerFault {
	return func(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
		return fault.HangCNI(ctx, w, command, fault.AllPods)
	}
}

// podIncidents hold a pod up after it has its volumes, or before it lets them go.
var podIncidents = []incident{
	{"cni-add-fails", "CNIAddFailed", eventDue, ofStart(failingCNI(fault.CNIAdd))},
	{"cni-add-hangs", "CNIAddFailed", eventDue, ofStart(hangingCNI(fault.CNIAdd))},
	{"cni-del-fails", "CNIDeleteFailed", eventDue, ofStop(failingCNI(fault.CNIDel))},
	{"cni-del-hangs", "CNIDeleteFailed", eventDue, ofStop(hangingCNI(fault.CNIDel))},
	{"no-pod-ips", "PodIPsExhausted", eventDue, ofStart(fault.ExhaustPodIPs)},
	{"no-resolv-conf", "SandboxStartFailed", eventDue, ofStart(fault.RemoveResolvConf)},
	{"runc-hangs", "RuntimeCallStuck", eventDue, ofStart(func(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
		return fault.HangRunc(ctx, w, victim)
	})},
	{"shim-frozen", "RuntimeCallStuck", eventDue, ofStop(func(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
		_, undo, err := fault.FreezeShim(ctx, w, victim)
		return undo, err
	})},
	{"layers-lost", "RuntimeStateStale", eventDue, func(s *scene) {
		s.start(s.Pod("first", corev1.VolumeSource{}))
		ofStart(fault.LoseLayers)(s)
	}},
	{"silent-pull", "ImagePullStuck", pullDue, func(s *scene) {
		pod := s.plainPod()
		s.causeUntilEnd(func(ctx context.Context, w *cluster.Worker) (undo lab.Undo, err error) {
			pod.Spec.Containers[0].ImagePullPolicy = corev1.PullAlways
			pod.Spec.Containers[0].Image, undo, err = fault.HangingImage(ctx, w)
			return undo, err
		})
		s.blockStart(pod)
	}},
	{"no-env-secret", "ContainerStartFailed", eventDue, func(s *scene) {
		pod := s.plainPod()
		pod.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "absent"}}}}
		s.blockStart(pod)
	}},
	{"hook-hangs", "PodHookStuck", eventDue, func(s *scene) {
		pod := s.plainPod()
		pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/bin/busybox", "tail", "-f", "/dev/null"}}}}
		s.blockStart(pod)
	}},
	{"unkillable", "ContainerStopStuck", eventDue, func(s *scene) {
		pod := s.podOn(s.disk().Source())
		pod.Spec.Containers[0].Command = []string{"/bin/busybox", "sh", "-c", "(while :; do echo x >>/data/wal; sleep 0.2; done) & wait"}
		s.start(pod)
		s.causeUntilEnd(func(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
			return fault.FreezeVolume(ctx, w, fmt.Sprintf("%s/%s/volumes/kubernetes.io~local-volume/pv-%s-%s", fault.PodsDir, pod.UID, w.Name, victim))
		})
		s.blockStop()
	}},
	{"finalizer", "PodFinalizerStuck", eventDue, func(s *scene) {
		pod := s.plainPod()
		pod.Finalizers = []string{"lab.invalid/keep"}
		s.start(pod)
		s.blockStop()
	}},
}

// nodeIncidents break the kubelet or the runtime, or use up what they need.
var nodeIncidents = []incident{
	{"kubelet-stopped", "KubeletDown", eventDue, ofNode(atOnce(func(w *cluster.Worker) (lab.Undo, error) { return fault.StopKubelet(w), nil }))},
	{"kubelet-loops", "KubeletDown", eventDue, ofNode(atOnce(fault.MisconfigureKubelet))},
	{"kubelet-frozen", "KubeletHung", eventDue, ofNode(atOnce((*cluster.Worker).FreezeKubelet))},
	{"runtime-stopped", "ContainerRuntimeUnavailable", eventDue, ofNode(atOnce(fault.StopContainerd))},
	{"runtime-frozen", "ContainerRuntimeUnavailable", eventDue, ofNode(atOnce(fault.FreezeContainerd))},
	{"relists-fail", "PLEGUnhealthy", eventDue, ofNode(fault.FailRelists)},
	{"no-cni-config", "NetworkPluginNotReady", eventDue, ofNode(fault.RemoveCNIConfig)},
	{"cgroup-driver", "CgroupDriverMismatch", eventDue, ofStart(atOnce(fault.SwitchCgroupDriver))},
	{"disk-full", "NodeDiskFull", eventDue, func(s *scene) {
		s.do(func() error { return fault.ShrinkPodsDir(s.ctx, s.Worker) })
		ofStart(fault.FillPodsDir)(s)
	}},
	{"no-inodes", "NodeDiskFull", eventDue, ofStart(fault.UseUpInodes)},
	{"no-pids", "NodeLimitReached", eventDue, ofStart(func(ctx context.Context, w *cluster.Worker) (lab.Undo, error) { return fault.LimitPIDs(ctx, w, "") })},
}

func ofProxy(breakIt func(*fault.Proxy, context.Context) (lab.Undo, error)) func(*scene) {
	return func(s *scene) {
		var proxy *fault.Proxy
		s.do(func() (err error) { proxy, err = fault.OwnProxy(s.ctx, s.Worker); return err })
		ofNode(func(ctx context.Context, _ *cluster.Worker) (lab.Undo, error) { return breakIt(proxy, ctx) })(s)
	}
}

// pathIncidents cut the kubelet off from the apiserver.
var pathIncidents = []incident{
	{"api-blackhole", "APIServerConnectTimeout", eventDue, ofNode(fault.DropKubeletTraffic)},
	{"api-flaky", "APIServerConnectTimeout", eventDue, ofNode(fault.DropHalfOfFlows)},
	{"local-firewall", "APIServerConnectTimeout", eventDue, ofNode(fault.BlockInFirewall)},
	{"return-path", "APIServerConnectTimeout", eventDue, ofNode(fault.AnswerByAnotherLink)},
	{"no-gateway", "APIServerConnectTimeout", eventDue, ofNode(fault.RouteByAbsentGateway)},
	{"bpf-drops", "APIServerConnectTimeout", eventDue, ofNode(fault.BlockWithBPF)},
	{"large-requests", "APIServerPathMTU", eventDue, ofStart(fault.LoseLargeRequests)},
	{"large-answers", "APIServerPathMTU", eventDue, ofStart(fault.LoseLargeAnswers)},
	{"api-refuses", "APIServerConnectionRefused", eventDue, ofNode(fault.RefuseKubeletTraffic)},
	{"no-route", "APIServerNoRoute", eventDue, ofNode(fault.RemoveRoute)},
	{"no-dns", "APIServerDNSFailure", eventDue, ofNode(fault.MisnameAPIServer)},
	{"connection-lost", "APIServerConnectionLost", eventDue, ofNode(fault.ForgetKubeletConnection)},
	{"throttled", "APIServerThrottling", eventDue, ofProxy((*fault.Proxy).Throttle)},
	{"proxy-stalls", "APIServerSlow", eventDue, ofProxy((*fault.Proxy).Stall)},
	{"server-cert", "APIServerCertificateInvalid", eventDue, ofProxy((*fault.Proxy).ExpireCertificate)},
	{"client-cert", "KubeletUnauthorized", eventDue, ofNode(fault.ExpireKubeletCertificate)},
}
