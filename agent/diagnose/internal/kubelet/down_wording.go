package kubelet

import (
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func describe(exit facts.Signal, repeats bool) string {
	switch {
	case exit.Exit == facts.ExitPanic && repeats:
		return "the kubelet crashes with a Go panic after each start."
	case exit.Exit == facts.ExitPanic:
		return "the kubelet has crashed with a Go panic, and is not running."
	case exit.Exit == facts.UnitStopped:
		return "systemd has stopped the kubelet, and has not started it again."
	case repeats:
		return "the kubelet exits with an error at each start."
	default:
		return "the kubelet has exited with an error, and is not running."
	}
}

// remedies are for the usual errors. The first whose marker is in the error counts.
var remedies = []struct{ marker, text string }{
	{"swap on is not supported", "turn swap off (swapoff -a, and in /etc/fstab), or set failSwapOn: false"},
	{"unknown flag", "remove that flag, which this version does not have, from the kubelet's unit and kubeadm-flags.env"},
	{"feature gate", "correct that feature gate in the kubelet's configuration"},
	{"cpu_manager_state", "drain the node and delete the checkpoint file that the error names"},
	{"memory_manager_state", "drain the node and delete the checkpoint file that the error names"},
	{"address already in use", "find the process that has that port (ss -ltnp) and stop it"},
	{"bootstrap kubeconfig", "give the kubelet a valid kubeconfig or a bootstrap token"},
	{"cgroup v1", "boot the node with cgroup v2, or set failCgroupV1: false"},
	{"runtime.v1", "enable the runtime's CRI plugin, or upgrade it to one that this kubelet supports"},
	{"CRI v1", "check that the container runtime answers (crictl info)"},
	{"invalid kernel flag", "set those sysctls, or turn off protectKernelDefaults"},
	{"no such file or directory", "restore that file, or correct its path in the kubelet's flags or config file"},
	{"config file", "correct the kubelet's config file"},
	{"status=203/EXEC", "check that the unit's ExecStart names a kubelet that exists and can be run"},
	{"oom-kill", "raise the unit's memory limit, or free memory on the node"},
}

// remedy completes "Next: ...", without a full stop.
func remedy(exit facts.Signal) string {
	switch exit.Exit {
	case facts.ExitPanic:
		return "look that panic up in Kubernetes' issues, and undo what set it off, such as a new version, setting or pod"
	case facts.UnitStopped:
		return "see who stopped it"
	}
	for _, known := range remedies {
		if strings.Contains(exit.Error, known.marker) {
			return known.text
		}
	}
	if exit.Exit == facts.UnitFailed {
		return "read the kubelet's own last lines (journalctl -u kubelet) and mend what they name"
	}
	return "mend what the error names"
}
