package judge

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// runRules gives the agent's rules one waiting pod and its volumes. With no mounts and no log, only those about what the API shows can match.
func runRules(pod *corev1.Pod, volumes []facts.BoundVolume, now time.Time) (findings []api.Finding) {
	reduced := objects.Pod(pod)
	if reduced.Stage != facts.PodCreating {
		return nil
	}
	snapshot := &facts.Snapshot{
		Node:    facts.Node{Name: pod.Spec.NodeName},
		Pods:    facts.Pods{Health: facts.Healthy(), Items: []facts.Pod{reduced}},
		Mounts:  facts.Mounts{Health: facts.Healthy()},
		Storage: facts.Storage{Health: facts.Healthy(), Volumes: volumes},
	}
	for _, f := range diagnose.Diagnose(snapshot, now).Findings {
		findings = append(findings, api.NewFinding(f, pod.Spec.NodeName))
	}
	return findings
}

// misplaced explains a pod that has been put on a node which its volume rules out.
func (j Judge) misplaced(pod *corev1.Pod, chain cluster.Chain, node *corev1.Node) (api.Finding, bool) {
	if node == nil || chain.Volume.Value == nil || chain.Volume.Value.Spec.NodeAffinity == nil {
		return api.Finding{}, false
	}
	volume := chain.Facts()
	volume.PodUID, volume.Conflict = string(pod.UID), objects.ConflictOf(placementOf(chain.Volume.Value), node)
	if objects.BindsImmediately(chain.Class.Value) {
		volume.Conflict.ImmediateClass = chain.ClassName()
	}
	findings := runRules(pod, []facts.BoundVolume{volume}, time.Time{})
	i := slices.IndexFunc(findings, func(f api.Finding) bool { return f.Reason == diagnose.VolumeNodeAffinityConflict })
	if i < 0 {
		return api.Finding{}, false
	}
	useRunbook(&findings[i])
	j.spellOutZone(&findings[i], chain, j.reachVolume(chain, volume.Conflict.Label, volume.Conflict.Has))
	return findings[i], true
}
