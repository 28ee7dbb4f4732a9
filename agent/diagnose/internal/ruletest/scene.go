// Package ruletest builds snapshots for the tests of the rules, and checks what the whole catalogue makes of them.
package ruletest

import (
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Start is second 0 of every scene.
var Start = time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)

// At is a time in seconds from the start of a scene.
func At(seconds int) time.Time { return Start.Add(time.Duration(seconds) * time.Second) }

// Scene builds a snapshot of a node whose probes all work, and that booted long ago.
type Scene struct{ facts.Snapshot }

// NewScene returns a node with no pods.
func NewScene() *Scene {
	s := new(Scene)
	s.Node = facts.Node{Name: "n1", Booted: Start.Add(-24 * time.Hour)}
	s.Health = map[facts.ProbeName]facts.Health{}
	for _, name := range []facts.ProbeName{
		facts.PodsProbe, facts.KubeletLogProbe, facts.MountsProbe, facts.RBDProbe, facts.APIServerPathProbe,
		facts.EBPFProbe, facts.KernelLogProbe, facts.StorageLookupsProbe, facts.RuntimeProbe,
	} {
		s.Health[name] = facts.Healthy()
	}
	s.Mounts.Progress = map[string]facts.PodProgress{}
	return s
}

// Ref returns the reference of the pod with that name.
func Ref(name string) facts.PodRef {
	return facts.PodRef{Namespace: "shop", Name: name, UID: "uid-" + name}
}

// Object returns an object in the pods' namespace.
func Object(resource facts.Resource, name string) facts.Object {
	return facts.Object{Resource: resource, Namespace: "shop", Name: name}
}

// The objects that the volumes of every pod need.
var (
	Claim     = Object(facts.Claims, "db")
	ConfigMap = Object(facts.ConfigMaps, "settings")
	Token     = Object(facts.ServiceAccounts, "default")
)

// Pod adds a pod that began to wait at 0 s, with the volumes data (a claim), config and token.
func (s *Scene) Pod(name string) *facts.Pod {
	s.Pods.Items = append(s.Pods.Items, facts.Pod{PodRef: Ref(name), DirUID: Ref(name).UID, Admitted: Start, Volumes: []facts.Volume{
		{Name: "data", Claim: Claim.Name, Needs: []facts.Object{Claim}},
		{Name: "config", Needs: []facts.Object{ConfigMap}},
		{Name: "token", Needs: []facts.Object{Token}},
	}})
	return &s.Pods.Items[len(s.Pods.Items)-1]
}

// Logged adds a series that lasted from first to last, in seconds.
func (s *Scene) Logged(signal facts.Signal, first, last int) {
	signal.Time = At(last)
	s.Log.Series = append(s.Log.Series, facts.Series{Signal: signal, First: At(first)})
}

// Mount adds a mount of one of the pod's volumes.
func (s *Scene) Mount(pod, volume string, device facts.DeviceNumber) {
	s.Mounts.Volumes = append(s.Mounts.Volumes, facts.VolumeMount{PodDirUID: Ref(pod).UID, Name: volume, Device: device})
}
