package kubeletlog

import (
	"regexp"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
	"github.com/nodesleuth/nodesleuth/probes/substr"
)

var runtimeSocket = regexp.MustCompile(`/[\w./-]*(?:containerd|crio|docker|dockershim|cri-dockerd)\.sock`)

// never is a threshold for the age of a relist. Old kubelets give 292 years if there has been none.
const never = 100 * 365 * 24 * time.Hour

func looseRuntime(_ record, text string) (Reading, bool) {
	s := facts.Signal{Error: text}
	var relisted, stalled bool
	if strings.Contains(text, "PLEG is not healthy") {
		if m := plegStalled.FindStringSubmatch(text); m != nil {
			s.Stalled, _ = time.ParseDuration(m[1]) // It is 0 if there has been no relist.
			stalled, relisted = true, s.Stalled > 0 && s.Stalled < never
		}
	}
	switch {
	case stalled && !relisted: // Old kubelets also call the runtime down until they have first asked it.
		s.Kind, s.Stalled = facts.PLEGStalled, 0
	case substr.ContainsAny(text, "is different from docker cgroup driver", `expected cgroupsPath to be of format "slice:prefix:name"`,
		"cgroup manager, but ", "for systemd cgroup should be a valid slice"):
		s.Kind = facts.CgroupDriverRefused
	// cAdvisor tries every runtime's socket, and the kubelet every default one.
	case substr.ContainsAny(text, "container factory", "Factory", "actory failed"):
		return Reading{}, true
	case strings.Contains(text, ".sock") && runtimeSocket.MatchString(text) &&
		substr.ContainsAny(text, "connection refused", "no such file or directory", "Cannot connect to the Docker daemon"):
		s.Kind, s.Socket = facts.RuntimeRefused, runtimeSocket.FindString(text)
	case substr.ContainsAny(text, "container runtime is down", "Cannot connect to the Docker daemon", "unknown service runtime.v1", "cannot connect to Docker endpoint",
		"failed to get docker version", "validate CRI v1 runtime API", "grpc: the connection is unavailable", "Container runtime not ready", "container runtime is not up",
		"server is not initialized yet", "et runtime version failed", "get remote runtime typed version failed", "Connect remote runtime failed", "failed to start daemon: ", "Error starting daemon: "),
		isRuntimeCall(text) && isCallCutOff(text):
		s.Kind = facts.RuntimeDown
	case stalled:
		s.Kind = facts.PLEGStalled
	case substr.ContainsAny(text, "NetworkPluginNotReady", "cni config uninitialized", "cni plugin not initialized", "No CNI configuration file in ", "no CNI configuration file in "),
		strings.Contains(text, "Unable to update cni config") && substr.ContainsAny(text, "o networks found", "o valid networks found"):
		s.Kind = facts.NetworkNotReady
	case substr.ContainsAny(text, "Pod sandbox changed, it will be killed"):
		s.Kind = facts.SandboxLost
	case substr.ContainsAny(text, "reatePodSandbox for pod", "Failed to create pod sandbox", "Failed create pod sandbox"):
		_, inner, wrapped := strings.Cut(text, "rpc error: ")
		if s.Kind, s.Step = facts.PodSyncFailed, facts.CreatePodSandbox; wrapped {
			s.Error = quote.Innermost("rpc error: " + inner)
		}
	}
	return Reading{Signal: s}, s.Kind != 0
}

// isRuntimeCall reports whether the message is about a call that the kubelet makes to start, stop or list containers.
func isRuntimeCall(text string) bool {
	return substr.ContainsAny(text, "from runtime service failed", "ermination failed", "Kill container failed", "killContainer for pod failed", "KillContainerError", "KillPodSandboxError",
		"from image service failed", "pod sandbox", "CreatePodSandbox", "garbage collection failed")
}

// isCallCutOff reports whether the server of a gRPC call went away. Only the first status counts, since a server can quote those of its own calls.
func isCallCutOff(text string) bool {
	_, status, _ := strings.Cut(text, "rpc error: code = ")
	reason, ok := strings.CutPrefix(status, "Unavailable desc = ")
	return ok && substr.HasAnyPrefix(reason, "transport is closing", "error reading from server", "connection error", "connection closed", "all SubConns are in TransientFailure")
}
