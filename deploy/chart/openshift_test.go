package chart

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// scc has the fields of OpenShift's SecurityContextConstraints that the chart sets.
type scc struct {
	metav1.PartialObjectMetadata

	Priority                                                              int32
	AllowPrivilegedContainer, AllowPrivilegeEscalation                    bool
	AllowHostNetwork, AllowHostPorts, AllowHostPID, AllowHostIPC          bool
	AllowHostDirVolumePlugin, ReadOnlyRootFilesystem                      bool
	AllowedCapabilities, DefaultAddCapabilities, RequiredDropCapabilities []corev1.Capability
	Volumes                                                               []string
	RunAsUser, SELinuxContext, FSGroup, SupplementalGroups                strategy
}

type strategy struct {
	Type string
	UID  *int64
}

func (r rendering) sccs() []scc { return all[scc](r, "SecurityContextConstraints") }

// leastFor is the SCC that admits the pod, and as little else as it can.
func leastFor(t *testing.T, pod corev1.PodSpec) scc {
	t.Helper()
	container, anyone := pod.Containers[0], strategy{Type: "RunAsAny"}
	context := container.SecurityContext
	least := scc{
		AllowPrivilegedContainer: context.Privileged != nil && *context.Privileged, AllowPrivilegeEscalation: *context.AllowPrivilegeEscalation,
		AllowHostNetwork: pod.HostNetwork, AllowHostPorts: len(container.Ports) > 0, AllowHostPID: pod.HostPID, AllowHostIPC: pod.HostIPC,
		ReadOnlyRootFilesystem: *context.ReadOnlyRootFilesystem, AllowedCapabilities: context.Capabilities.Add, RequiredDropCapabilities: context.Capabilities.Drop,
		Volumes:   []string{"projected", "secret"},
		RunAsUser: strategy{Type: "MustRunAsNonRoot"}, SELinuxContext: strategy{Type: "MustRunAs"}, FSGroup: anyone, SupplementalGroups: anyone,
	}
	if *context.RunAsUser == 0 {
		least.RunAsUser = strategy{Type: "MustRunAs", UID: context.RunAsUser}
	}
	if context.SELinuxOptions != nil {
		least.SELinuxContext = anyone
	}
	if context.SeccompProfile != nil || pod.SecurityContext != nil {
		t.Error("the SCC allows no seccomp profile, and this test knows no security context of a pod")
	}
	for _, volume := range pod.Volumes {
		switch {
		case volume.HostPath != nil:
			least.Volumes, least.AllowHostDirVolumePlugin = append(least.Volumes, "hostPath"), true
		case volume.DownwardAPI != nil:
			least.Volumes = append(least.Volumes, "downwardAPI")
		case volume.EmptyDir != nil:
			least.Volumes = append(least.Volumes, "emptyDir")
		default:
			t.Errorf("the SCC does not allow the volume %s", volume.Name)
		}
	}
	least.Volumes = sorted(least.Volumes)
	return least
}

func TestOnOpenShiftEachPodHasItsSCC(t *testing.T) {
	want(t, "the SCCs elsewhere", len(render(t, "1.34.3", "").sccs()), 0)
	for _, values := range []string{"profile: full", "profile: no-ebpf", "history: {hostPath: ''}", "{profile: minimal, config: {probes: {disable: [kernelLog]}}}", everyValue} {
		out, err := helm(t, values, "template", "nodesleuth", "--api-versions=security.openshift.io/v1")
		must(t, err)
		r := parse(t, out)
		pods := map[string]corev1.PodSpec{"nodesleuth": r.pod(), "nodesleuth-uninstall": r.job().Spec.Template.Spec}
		want(t, "the SCCs", len(r.sccs()), len(pods))
		for _, got := range r.sccs() {
			pod := pods[got.Name]
			least := leastFor(t, pod)
			least.PartialObjectMetadata = got.PartialObjectMetadata
			want(t, values, got, least)
			want(t, "whether it is a hook", got.Annotations["helm.sh/hook"] != "", got.Name == "nodesleuth-uninstall")
			want(t, "who may use it", r.usersOfSCC(got.Name), []rbacv1.Subject{{Kind: "ServiceAccount", Name: pod.ServiceAccountName, Namespace: "sleuths"}})
		}
	}
}

func (r rendering) usersOfSCC(name string) (subjects []rbacv1.Subject) {
	for _, role := range all[rbacv1.Role](r, "Role") {
		allows := slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool {
			return slices.Equal(slices.Concat(rule.Verbs, rule.APIGroups, rule.Resources, rule.ResourceNames), []string{"use", "security.openshift.io", "securitycontextconstraints", name})
		})
		for _, binding := range all[rbacv1.RoleBinding](r, "RoleBinding") {
			if allows && binding.Namespace == role.Namespace && binding.RoleRef.Name == role.Name {
				subjects = append(subjects, binding.Subjects...)
			}
		}
	}
	return subjects
}
