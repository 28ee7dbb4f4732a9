package kubeletlog

import (
	"regexp"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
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
	case containsAny(text, "is different from docker cgroup driver", `expected cgroupsPath to be of format "slice:prefix:name"`,
		"cgroup manager, but ", "for systemd cgroup should be a valid slice"):
		s.Kind = facts.CgroupDriverRefused
	// cAdvisor tries every runtime's socket, and the kubelet every default one.
	case containsAny(text, "container factory", "Factory", "actory failed"):
		return Reading{}, true
	case strings.Contains(text, ".sock") && runtimeSocket.MatchString(text) &&
		containsAny(text, "connection refused", "no such file or directory", "Cannot connect to the Docker daemon"):
		s.Kind, s.Socket = facts.RuntimeRefused, runtimeSocket.FindString(text)
	case containsAny(text, "container runtime is down", "Cannot connect to the Docker daemon", "unknown service runtime.v1"):
		s.Kind = facts.RuntimeDown
	case stalled:
		s.Kind = facts.PLEGStalled
	case containsAny(text, "NetworkPluginNotReady", "cni config uninitialized", "cni plugin not initialized"):
		s.Kind = facts.NetworkNotReady
	case containsAny(text, "Pod sandbox changed, it will be killed"):
		s.Kind = facts.SandboxLost
	case containsAny(text, "reatePodSandbox for pod", "Failed to create pod sandbox", "Failed create pod sandbox"):
		_, inner, wrapped := strings.Cut(text, "rpc error: ")
		if s.Kind, s.Step = facts.PodSyncFailed, facts.CreatePodSandbox; wrapped {
			s.Error = quote.Innermost("rpc error: " + inner)
		}
	}
	return Reading{Signal: s}, s.Kind != 0
}
