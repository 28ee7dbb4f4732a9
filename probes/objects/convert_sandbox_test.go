package objects

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestWhatAPodAsksOfItsSandbox(t *testing.T) {
	for key, want := range map[string]facts.SandboxSpec{
		"kubectl.kubernetes.io/restartedAt": {},
		"cni.projectcalico.org/podIP":       {},
		"k8s.v1.cni.cncf.io/network-status": {},
		"example.com/team":                  {Annotated: true},
		"k8s.v1.cni.cncf.io/networks":       {Annotated: true, Network: "the annotation k8s.v1.cni.cncf.io/networks"},
		"cni.projectcalico.org/ipAddrs":     {Annotated: true, Network: "the annotation cni.projectcalico.org/ipAddrs"},
		"kubernetes.io/egress-bandwidth":    {Annotated: true, Network: "the annotation kubernetes.io/egress-bandwidth"},
	} {
		var pod corev1.Pod
		pod.Annotations = map[string]string{key: "x"}
		if got := sandboxSpecOf(&pod); got != want {
			t.Errorf("%s gives %+v", key, got)
		}
	}
	pod := corev1.Pod{Spec: corev1.PodSpec{
		Containers:      []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"vpc.amazonaws.com/pod-eni": {}, "memory": {}}}}},
		HostUsers:       new(false),
		SecurityContext: &corev1.PodSecurityContext{Sysctls: []corev1.Sysctl{{Name: "net.core.somaxconn", Value: "1"}}},
	}}
	if got := sandboxSpecOf(&pod); got != (facts.SandboxSpec{Network: "the resource vpc.amazonaws.com/pod-eni", Sysctls: "net.core.somaxconn", UserNamespace: true}) {
		t.Errorf("got %+v", got)
	}
}
