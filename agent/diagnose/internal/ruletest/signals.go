package ruletest

import "github.com/nodesleuth/nodesleuth/probes/facts"

// ClaimDenied is the Node authorizer's refusal of pod a's claim.
var ClaimDenied = facts.Signal{
	Kind: facts.VolumeLookupFailed, Cause: facts.NoRelationship, Error: "no relationship found",
	Pod: facts.PodRef{Namespace: "shop", Name: "a"}, Volume: "data", Object: Claim,
}

// ConfigMapDenied is the Node authorizer's refusal of the watch on ConfigMap.
var ConfigMapDenied = facts.Signal{Kind: facts.ReflectorFailed, Cause: facts.NoRelationship, Object: ConfigMap}

// ConfigFailed is a failed set-up of the pod's volume config.
func ConfigFailed(pod string, cause facts.Cause) facts.Signal {
	return facts.Signal{Kind: facts.MountFailed, Cause: cause, Pod: facts.PodRef{UID: Ref(pod).UID}, Volume: "config", Driver: "kubernetes.io/configmap"}
}

// CSIFailed is a MountFailed of pod a, with that cause and error.
func CSIFailed(cause facts.Cause, text string) facts.Signal {
	signal := MountFailed("a", "disk.csi")
	signal.Cause, signal.Error = cause, text
	return signal
}

// MountFailed is a failed mount of the volume pv-POD.
func MountFailed(pod, driver string) facts.Signal {
	return facts.Signal{Kind: facts.MountFailed, Pod: facts.PodRef{UID: Ref(pod).UID}, Volume: "pv-" + pod, Driver: driver, Error: "wrong fs type"}
}

// TimedOut is the pod's timeout while it waits for those volumes.
func TimedOut(pod string, unmounted ...string) facts.Signal {
	return facts.Signal{Kind: facts.VolumeWaitTimedOut, Pod: Ref(pod), Unmounted: unmounted}
}

// HeartbeatFailed is a failed heartbeat of node n1.
func HeartbeatFailed(cause facts.Cause) facts.Signal {
	return facts.Signal{Kind: facts.HeartbeatFailed, Cause: cause, Error: "Put ...", User: "system:node:n1"}
}

// ConfigReady marks pod a's volume config as set up.
func ConfigReady(s *Scene) {
	s.Mounts.Progress[Ref("a").UID] = facts.PodProgress{ConfigMaps: []string{"config"}}
}

// UnmountFails logs a busy volume from first to last, in seconds.
func (s *Scene) UnmountFails(podUID, volume string, first, last int) {
	s.Logged(facts.Signal{Kind: facts.UnmountFailed, Pod: facts.PodRef{UID: podUID}, Volume: volume, Driver: "disk.csi", Error: "target is busy"}, first, last)
}
