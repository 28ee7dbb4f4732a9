package ruletest

import "github.com/nodesleuth/nodesleuth/probes/facts"

var ClaimDenied = facts.Signal{
	Kind: facts.VolumeLookupFailed, Cause: facts.NoRelationship, Error: "no relationship found",
	Pod: facts.PodRef{Namespace: "shop", Name: "a"}, Volume: "data", Object: Claim,
}

var ConfigMapDenied = facts.Signal{Kind: facts.ReflectorFailed, Cause: facts.NoRelationship, Object: ConfigMap}

func ConfigFailed(pod string, cause facts.Cause) facts.Signal {
	return facts.Signal{Kind: facts.MountFailed, Cause: cause, Pod: facts.PodRef{UID: Ref(pod).UID}, Volume: "config", Driver: "kubernetes.io/configmap"}
}

func CSIFailed(cause facts.Cause, text string) facts.Signal {
	signal := MountFailed("a", "disk.csi")
	signal.Cause, signal.Error = cause, text
	return signal
}

func MountFailed(pod, driver string) facts.Signal {
	return facts.Signal{Kind: facts.MountFailed, Pod: facts.PodRef{UID: Ref(pod).UID}, Volume: "pv-" + pod, Driver: driver, Error: "wrong fs type"}
}

func TimedOut(pod string, unmounted ...string) facts.Signal {
	return facts.Signal{Kind: facts.VolumeWaitTimedOut, Pod: Ref(pod), Unmounted: unmounted}
}

func HeartbeatFailed(cause facts.Cause) facts.Signal {
	return facts.Signal{Kind: facts.HeartbeatFailed, Cause: cause, Error: "Put ...", User: "system:node:n1"}
}

func ConfigReady(s *Scene) {
	s.Mounts.Progress[Ref("a").UID] = facts.PodProgress{ConfigMaps: []string{"config"}}
}

func (s *Scene) UnmountFails(podUID, volume string, first, last int) {
	s.Logged(facts.Signal{Kind: facts.UnmountFailed, Pod: facts.PodRef{UID: podUID}, Volume: volume, Driver: "disk.csi", Error: "target is busy"}, first, last)
}
