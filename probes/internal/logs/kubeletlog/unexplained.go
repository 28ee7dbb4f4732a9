package kubeletlog

import (
	"regexp"
	"strings"
	"sync"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
	"github.com/nodesleuth/nodesleuth/probes/substr"
)

// harmless are the errors and the Warning Events of a healthy node, or of one whose pods are not held up by them.
var harmless = []string{
	// Statistics, and cAdvisor's races with containers that end.
	"stats", "Stats", "etrics", "cadvisor", "cAdvisor", "Failed to process watch event", "Error while processing event", "existing container", "RecentStats", "PercpuUsage",
	"ilesystem info", "info of the filesystem", "unable to find data for container", "fs info", "FsInfo", "fsInfo", "image filesystem", "imageFs", "ImageFs", "disk usage", "du and find", "du failed", "inode usage", "machine info", "cpu usage", "CPU usage",
	"OOM events", "/dev/kmsg", "oom score", "oom_score", "OOM score", "network interface", "Nvidia", "NVIDIA", "machine-id", "system UUID", "container factory", "Failed to get RSS", "process list",
	// Containers and pods that are gone by the time of a call.
	"NotFound desc", "not found: not found", "o such container", "when try to find", "could not find container", "not found in pod's containers", "Container not found", "container not found",
	"DeleteContainer returned error", "RemoveStaleState", "PLEG: Write status", "status hook", "UID in precondition", "Precondition failed", "the object has been modified", "mirror pod", "Mirror pod",
	"deleting a mirror", "Path does not exist", "is not running", "already in progress", "already in removing state", "context canceled", "because it is being terminated", "Failed to get status for pod", "status for pod",
	"ContainerStatus", "getPodContainerStatuses", "pod not found", "ref for container", "could not find reference", "Could not construct reference",
	"Could not read volume directory", "termination-log", "termination message", "ontainer ID not found", "cannot find network namespace for the terminated", "Pod does not exist on the server",
	"Failed to delete pod", "SetCPUSet", "failed to update container", "Failed to update container", "ReconcileState", "reconcileState", "does not exist in the checkpoint",
	// Logs, exec, port forwarding, probes and hooks: the kubelet's own server, and what a pod does.
	"socket receive", "proxying data", "forwarding port", "port forward", "portforward", "copying from", "copying between", "TLS handshake error", "Unable to authenticate the request", "broken pipe",
	"container log", "log file", "ReopenContainerLog", "rotate log", "symbolic link", "symlink", "ExecSync", "robe failed", " probe for ", "robe errored", "robe terminated", "robe warning",
	"lifecycle hook", "StartHook", "start hook", "StopHook", "stop hook", "Stop hook", "superfluous response", "websocket",
	// Settings that are only remarked on.
	"Nameserver limits", "Search Line limits", "search line", "ClusterDNS", "DNSConfigForming", "config path", "manifest path", "deprecated", "Deprecated", "pid file", "rlimit", "Flexvolume", "FlexVolume", "flexvolume",
	"dynamically probing", "driver-call", "for command: init", "checkpoint is not found", "RuntimeConfig from", "cgroup v1", "Cgroup v1", "ccounting not enabled", "ip6tables", "iptables", "hairpin", "Hairpin",
	"cloud provider", "credential provider", "NoCredentialProviders", "pull secret", "docker config", "swap is on", "Swap is on", "kernel config", "feature gate", "invalid capacity 0", "ensure state", "failed to find cgroups",
	"Image garbage collection failed once", "container runtime status check may not", "separate container filesystem", "HasDedicatedImageFs", "has rebooted", "attach limit value 0", "owner ref", "reconstruct",
	// Work that is only waiting its turn.
	notARegistrar, "is already executing", "client-side throttling", "Throttling request", "Housekeeping took longer", "Server rejected event", "mounted volumes=[", "Unable to write event (retry limit",
	"extension-apiserver-authentication", "ListAndWatch ended unexpectedly", "Setting volume ownership",
}

// quotedName is the name of a pod, a volume or the like, which may have any of the harmless words in it, as metrics-server does.
var quotedName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`"[a-z0-9][\w.()/^-]*"`) })

func isHarmless(text string) bool {
	// An operation's own failure, and the refusal to start it again so soon, both give the time of the next try.
	if strings.Contains(text, "No retries permitted") {
		return !strings.Contains(text, `" failed. No retries`) || substr.ContainsAny(text, notARegistrar, "context canceled", "(durationBeforeRetry 500ms)")
	}
	if strings.Contains(text, "failed to get node info: ") { // The statistics are the first to show that the node is not registered.
		return false
	}
	return isVolumeRemark(text) || (substr.ContainsAny(text, harmless...) && substr.ContainsAny(quotedName().ReplaceAllString(text, `""`), harmless...))
}

// ReadUnexplained reads an error or a Warning Event that nothing else has recognised. It is zero if the error is known to be harmless.
func ReadUnexplained(body string) Reading {
	rec := decodeText(body)
	if strings.HasPrefix(body, `{"`) {
		rec, _ = decodeJSON(body) // What it cannot decode has no text.
	}
	text := rec.text()
	if strings.Contains(text, "&Container{") { // A spec may hold secrets. Only what follows it is the error.
		_, text, _ = strings.Cut(text, "} start failed in pod ")
	}
	if text = strings.TrimSpace(text); text == "" || isHarmless(text) {
		return Reading{}
	}
	return Reading{Signal: facts.Signal{Kind: facts.Unexplained, Step: quote.FixedWords(text), Pod: podIn(rec, text), Error: text}}
}

// IsJSONError reports whether a line in the JSON format is an error. Those have no severity, but all others have a verbosity.
func IsJSONError(body string) bool {
	return strings.HasPrefix(body, `{"`) && strings.Contains(body, `"err":`) && !strings.Contains(body, `"v":`)
}
