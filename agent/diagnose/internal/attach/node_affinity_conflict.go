package attach

import (
	"fmt"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var volumeNodeAffinityConflict = rule.Entry{
	Reason:    "VolumeNodeAffinityConflict",
	Owner:     rule.OwnerStorage,
	Stages:    []rule.Stage{rule.StageLookup, rule.StageScheduling},
	Meaning:   "A pod is on a node that its volume's node affinity rules out, most often in another zone.",
	ClearedBy: "The pod is deleted, or the node's labels change.",
	Steps: []rule.Step{
		{ID: "move-to-zone", Text: "Run the pod on a node in the volume's zone, adding one if there is none. Or snapshot the volume, and restore it in this zone."},
		{ID: "binding-mode", Text: "For new volumes, use a StorageClass with `volumeBindingMode: WaitForFirstConsumer`."},
		deleteClaim,
		{ID: "relabel-node", Risk: rule.RiskDisruption, Text: "Changing the node's zone label moves nothing, and misleads the scheduler about every other volume."},
	},
	Needs: []rule.Need{rule.NeedPods, rule.NeedMounts, rule.NeedStorage, rule.NeedAPI},
	Rule:  rule.PerWaitingPod(findVolumeNodeAffinityConflict),
	Saved: rule.Saved{
		Causes: []facts.Cause{facts.WrongNode},
		Says:   "a volume's node affinity, most often its zone, rules out the nodes that its pod can have",
		Read:   rule.ProofByItself,
	},
}

func findVolumeNodeAffinityConflict(v *rule.View, pod *rule.WaitingPod) (rule.Blockage, bool) {
	for _, volume := range pod.Bound(v) {
		conflict := volume.Conflict
		if conflict.Label == "" {
			continue
		}
		has := "this node has " + conflict.Has
		if conflict.Has == "" {
			has = "this node lacks that label"
		}
		b := rule.Blockage{
			Shared:  volume.Name,
			Volumes: []string{volume.Name},
			Since:   pod.Since,
			Because: misplaced(volume, has),
			Next:    "run the pod on such a node, or snapshot the volume and restore it here. Deleting the claim may destroy the data.",
		}
		if conflict.ImmediateClass != "" {
			b.Next += " For new volumes, use WaitForFirstConsumer."
		}
		return b, true
	}
	return rule.Blockage{}, false
}

// Stranded is the finding for a pod that no node's agent sees, because its volume keeps it from being scheduled.
// nodes is a clause that says where the nodes are.
func Stranded(pod facts.PodRef, since time.Time, volume facts.BoundVolume, nodes string) rule.Finding {
	entry, _ := rule.Lookup("VolumeNodeAffinityConflict")
	return rule.Finding{
		Reason: entry.Reason, Owner: entry.Owner, Subject: volume.Name, Since: since, Pods: []rule.AffectedPod{{PodRef: pod}},
		Summary: fmt.Sprintf("pod %s cannot be scheduled because %s", pod, misplaced(volume, nodes)),
	}
}

func misplaced(volume facts.BoundVolume, nodes string) string {
	name, conflict := volume.Name, volume.Conflict
	if volume.ID != "" {
		name += " (" + volume.ID + ")"
	}
	text := fmt.Sprintf("volume %s needs a node whose %s is %s, and %s.", name, conflict.Label, conflict.Wants, nodes)
	if conflict.ImmediateClass != "" {
		text += fmt.Sprintf(" StorageClass %s has Immediate binding, so it placed the volume before the pod.", conflict.ImmediateClass)
	}
	return text
}
