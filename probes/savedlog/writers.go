package savedlog

import (
	"path"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/internal/logs/kubeletlog"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/runtimelog"
	"github.com/nodesleuth/nodesleuth/probes/substr"
)

// aPod is the tag of a line that a workload's container wrote.
const aPod = "a pod"

// otherPrograms also log with klog, or use the kubelet's words.
var otherPrograms = []string{"kube-proxy", "kube-apiserver", "kube-scheduler", "flanneld", "etcd", "sshd", "sudo", "nodesleuth", "node-problem-detector", aPod}

// isNodeProgram reports whether the tag is that of a program whose lines are read.
func isNodeProgram(tag string) bool {
	return tag == kernel || tag == "systemd" || isSupervisor(tag) || runtimelog.ProgramOf(tag) != "" ||
		substr.ContainsAny(tag, "kubelet", "kubelite", "kubenswrapper", "hyperkube", "multipathd")
}

func writerOf(tag string) kubeletlog.Writer {
	switch {
	case tag == "k3s", substr.ContainsAny(tag, "kubelet", "kubelite", "kubenswrapper"):
		return kubeletlog.KubeletWriter
	case runtimelog.ProgramOf(tag) != "" && tag != "docker": // That tag is also of a kubelet in a container.
		return kubeletlog.RuntimeWriter
	default:
		return kubeletlog.AnyWriter
	}
}

// isHostName is stricter than isName.
func isHostName(word string) bool {
	return isName(word) && !strings.ContainsAny(word, "/@") && !has("-._", word[0]) && !has("-._", word[len(word)-1])
}

// isWriter reports whether "HOST TAG: " without a pid, before that text, is a prefix. "rpc error: " and "Mounting command: " have the same form.
func isWriter(host, tag, text string) bool {
	return isNodeProgram(tag) || slices.Contains(otherPrograms, tag) || isKlog(text) || isLogrus(text) || isJSON(text) ||
		(strings.ContainsAny(host, "-0123456789") && !slices.Contains([]string{"error", "failed", "warning"}, strings.ToLower(tag)))
}

// isPodLog reports whether a file in a bundle has the output of some pod. Controllers and CSI drivers use klog too, and
// their errors would pass for the kubelet's.
func isPodLog(member, head string) bool {
	name := strings.ToLower(path.Base(member))
	if substr.ContainsAny(name, "kubelet", "containerd", "crio", "dockerd", "dmesg", "kern") && !substr.ContainsAny(name, "kubelet-", "_") {
		return false
	}
	if name == "logs.txt" || substr.ContainsAny("/"+member, "/pods/", "/podlogs/", "/pod-logs/", "/pod_logs/", "/containers/") ||
		substr.HasAnyPrefix(name, "kube-apiserver", "kube-controller", "kube-scheduler", "kube-proxy", "etcd", "coredns", "csi-", "calico", "cilium", "flannel", "nodesleuth") {
		return true
	}
	return !substr.ContainsAny(head, " kubelet.go:", " kubelet_", " pod_workers.go:", " kuberuntime_", " nestedpendingoperations.go:", "kubelet[", "kubelet: ") &&
		substr.ContainsAny(head, " leaderelection.go:", " proxier.go:", " main.go:", " stderr F ", " stdout F ")
}
