package judge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// placementOf gives the terms by which the scheduler confines a volume. An older in-tree one has only a label.
func placementOf(volume *corev1.PersistentVolume) []corev1.NodeSelectorTerm {
	if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		return affinity.Required.NodeSelectorTerms
	}
	const label, oldLabel = corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone
	zones := cmp.Or(volume.Labels[label], volume.Labels[oldLabel])
	if zones == "" {
		return nil
	}
	in := func(key string) corev1.NodeSelectorTerm {
		return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: strings.Split(zones, "__")}}}
	}
	if volume.Labels[label] == "" {
		return []corev1.NodeSelectorTerm{in(oldLabel), in(label)}
	}
	return []corev1.NodeSelectorTerm{in(label), in(oldLabel)}
}

func isZoneLabel(key string) bool { return strings.HasSuffix(key, "/zone") }

// zonesOf is empty for a volume that is not confined to zones.
func zonesOf(volume *corev1.PersistentVolume) []string {
	var zones []string
	for _, term := range placementOf(volume) {
		for _, want := range term.MatchExpressions {
			if isZoneLabel(want.Key) && want.Operator == corev1.NodeSelectorOpIn {
				zones = append(zones, want.Values...)
			}
		}
	}
	slices.Sort(zones)
	return slices.Compact(slices.DeleteFunc(zones, func(zone string) bool { return zone == "" }))
}

// refusal is the scheduler's word on a pod for which it has found no node. It is nil for any other pod.
func refusal(pod *corev1.Pod) *corev1.PodCondition {
	for i, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable && pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

func blamesPlacement(refused *corev1.PodCondition) bool {
	return slices.ContainsFunc([]string{"volume node affinity conflict", "PersistentVolume's node affinity", "no available volume zone"},
		func(words string) bool { return strings.Contains(refused.Message, words) })
}

// stranded explains a pod that cannot be scheduled, if no node is where its volume is, or the scheduler says that the volume rules some out.
// all are those of the pod's volumes that are known.
func (j Judge) stranded(pod *corev1.Pod, chain cluster.Chain, all []cluster.Chain, nodes cluster.List[corev1.Node]) (api.Finding, bool) {
	refused := refusal(pod)
	if refused == nil || chain.Volume.Value == nil || len(placementOf(chain.Volume.Value)) == 0 {
		return api.Finding{}, false
	}
	terms, volume := placementOf(chain.Volume.Value), chain.Facts()
	var admitted, others []*corev1.Node
	for i := range nodes.Items {
		node := &nodes.Items[i]
		conflict := objects.ConflictOf(terms, node)
		if conflict.Label == "" {
			admitted = append(admitted, node)
			continue
		}
		// A node with no labels fails the volume's region first, and it is the zone that matters.
		if others = append(others, node); !isZoneLabel(volume.Conflict.Label) {
			volume.Conflict = conflict
		}
	}
	if !nodes.Known {
		volume.Conflict = objects.ConflictOf(terms, &corev1.Node{})
	}
	if volume.Conflict.Label == "" || (!blamesPlacement(refused) && (len(admitted) > 0 || !nodes.Known)) {
		return api.Finding{}, false
	}
	if objects.BindsImmediately(chain.Class.Value) {
		volume.Conflict.ImmediateClass = chain.ClassName()
	}

	where, elsewhere := "the scheduler finds none that can take the pod", ""
	if nodes.Known {
		where, elsewhere = whereNodesAre(pod, volume.Conflict.Label, admitted, others)
	}
	f := api.NewFinding(diagnose.Stranded(objects.Pod(pod).PodRef, refused.LastTransitionTime.Time, volume, where), "")
	f.Evidence = append(f.Evidence, "The scheduler: "+refused.Message)
	if class := chain.Class.Value; class != nil && volume.Conflict.ImmediateClass == "" {
		f.Evidence = append(f.Evidence, fmt.Sprintf("StorageClass %s has %s binding.", class.Name, *class.VolumeBindingMode))
	}
	steps := j.reachVolume(chain, volume.Conflict.Label, elsewhere)
	if other, there := apartFrom(chain, all); len(there) > 0 {
		f.Message += fmt.Sprintf(" Its volume %s is in %s, so adding a node cannot help: one of the two must move to the other's zone.", other, strings.Join(there, " or "))
		steps = j.snapshot(chain, "Snapshot", zonesOf(chain.Volume.Value)[0], there[0])
	}
	j.spellOutZone(&f, chain, steps)
	return f, true
}

// strandedByAny picks among a pod's volumes, since the scheduler does not say which rules a node out.
// One that no node can reach comes first.
func (j Judge) strandedByAny(pod *corev1.Pod, chains []cluster.Chain, nodes cluster.List[corev1.Node]) (f api.Finding, culprit cluster.Chain, found bool) {
	for _, chain := range chains {
		if finding, ok := j.stranded(pod, chain, chains, nodes); ok && (!found || (reachesNone(chain, nodes) && !reachesNone(culprit, nodes))) {
			f, culprit, found = finding, chain, true
		}
	}
	return f, culprit, found
}

// apartFrom finds among a pod's volumes one that shares no zone with this one.
func apartFrom(chain cluster.Chain, all []cluster.Chain) (name string, zones []string) {
	here := zonesOf(chain.Volume.Value)
	for _, other := range all {
		if other.Volume.Value == nil || len(here) == 0 {
			continue
		}
		if there := zonesOf(other.Volume.Value); len(there) > 0 && !slices.ContainsFunc(there, func(zone string) bool { return slices.Contains(here, zone) }) {
			return other.VolumeName, there
		}
	}
	return "", nil
}

func reachesNone(chain cluster.Chain, nodes cluster.List[corev1.Node]) bool {
	terms := placementOf(chain.Volume.Value)
	return !slices.ContainsFunc(nodes.Items, func(node corev1.Node) bool { return objects.ConflictOf(terms, &node).Label == "" })
}

// whereNodesAre also gives the label's value on the most Ready nodes that the volume rules out.
func whereNodesAre(pod *corev1.Pod, label string, admitted, others []*corev1.Node) (clause, elsewhere string) {
	clause = "no node has that"
	if len(admitted) > 0 {
		var names []string
		for _, node := range admitted {
			names = append(names, node.Name+whyNot(pod, node))
		}
		clause = "none that has that can take the pod: " + words.Some(names, 3)
	}
	counts := map[string]int{}
	for _, node := range others {
		value := node.Labels[label]
		if isZoneLabel(label) {
			value = cmp.Or(value, node.Labels[corev1.LabelTopologyZone], node.Labels[corev1.LabelFailureDomainBetaZone])
		}
		if value != "" && isReady(node) {
			counts[value]++
		}
	}
	if len(counts) == 0 || label == corev1.LabelHostname {
		return clause, ""
	}
	values := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	elsewhere = values[0]
	for i, value := range values {
		values[i] = fmt.Sprintf("%s (%s)", value, words.Count(counts[value], "node"))
	}
	return clause + ". There are Ready nodes in " + words.Some(values, 6), elsewhere
}

// whyNot is empty where only the scheduler's own message can say.
func whyNot(pod *corev1.Pod, node *corev1.Node) string {
	switch wanted, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); {
	case !isReady(node):
		return " (NotReady)"
	case node.Spec.Unschedulable:
		return " (cordoned)"
	case !wanted:
		return " (not selected by the pod)"
	default:
		return ""
	}
}
