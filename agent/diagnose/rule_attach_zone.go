package diagnose

import (
	"fmt"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func volumeNodeAffinityConflict(v *view, pod *waitingPod) (blockage, bool) {
	for _, volume := range pod.bound(v) {
		conflict := volume.Conflict
		if conflict.Label == "" {
			continue
		}
		has := "this node has " + conflict.Has
		if conflict.Has == "" {
			has = "this node lacks that label"
		}
		b := blockage{
			shared:  volume.Name,
			since:   pod.since,
			because: misplaced(volume, has),
			next:    "run the pod on such a node, or snapshot the volume and restore it here. Deleting the claim may destroy the data.",
		}
		if conflict.ImmediateClass != "" {
			b.next += " For new volumes, use WaitForFirstConsumer."
		}
		return b, true
	}
	return blockage{}, false
}

// Stranded is the finding for a pod that no node's agent sees, because its volume keeps it from being scheduled.
// nodes is a clause that says where the nodes are.
func Stranded(pod facts.PodRef, since time.Time, volume facts.BoundVolume, nodes string) Finding {
	entry, _ := Lookup(VolumeNodeAffinityConflict)
	return Finding{
		Reason: entry.Reason, Owner: entry.Owner, Subject: volume.Name, Since: since, Pods: []AffectedPod{{PodRef: pod}},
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
