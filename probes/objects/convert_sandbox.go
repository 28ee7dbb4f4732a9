package objects

import (
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

var (
	// inertAnnotation matches the keys that ask nothing of a CNI plugin: those of common tools, and those that plugins write on every pod.
	inertAnnotation = regexp.MustCompile(`^(?:(?:kubectl\.kubernetes\.io|batch\.kubernetes\.io|cluster-autoscaler\.kubernetes\.io|prometheus\.io|checksum|openshift\.io)/.*|` +
		`kubernetes\.io/(?:config\..*|psp|limit-ranger)|cni\.projectcalico\.org/(?:podIPs?|containerID)|k8s\.v1\.cni\.cncf\.io/networks?-status|` +
		`k8s\.ovn\.org/pod-networks|vpc\.amazonaws\.com/pod-ips)$`)
	// networkKey matches the annotations and resources that plugins are known to read, or whose names suggest it.
	networkKey = regexp.MustCompile(`(?i)cni|multus|ipam|network|bandwidth|sriov|vpc\.amazonaws\.com|^ovn\.|antrea|traffic\.sidecar\.istio\.io|config\.linkerd\.io/skip`)
)

func sandboxSpecOf(pod *corev1.Pod) (spec facts.SandboxSpec) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if slices.ContainsFunc(container.Ports, func(port corev1.ContainerPort) bool { return port.HostPort != 0 }) {
			spec.Network = "a hostPort"
		}
		for _, name := range slices.Sorted(maps.Keys(container.Resources.Limits)) {
			if networkKey.MatchString(string(name)) {
				spec.Network = "the resource " + quote.Clean(string(name))
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(pod.Annotations)) {
		if inertAnnotation.MatchString(key) {
			continue
		}
		if spec.Annotated = true; networkKey.MatchString(key) {
			spec.Network = "the annotation " + quote.Clean(key)
			break
		}
	}
	if context := pod.Spec.SecurityContext; context != nil && len(context.Sysctls) > 0 {
		var names []string
		for _, sysctl := range context.Sysctls {
			names = append(names, sysctl.Name)
		}
		spec.Sysctls = quote.Clean(strings.Join(names, ", "))
	}
	spec.UserNamespace = pod.Spec.HostUsers != nil && !*pod.Spec.HostUsers
	return spec
}

func addressesOf(pod *corev1.Pod) (addresses []netip.Addr) {
	for _, ip := range pod.Status.PodIPs {
		if address, err := netip.ParseAddr(ip.IP); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
