package judge

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// reportedOn gives the findings of a node's agent or, if it has not answered, those that it last told the API. unseen has what may be missing from them.
func reportedOn(node *corev1.Node, answer *api.Node, events []corev1.Event, now time.Time) (findings []api.Finding, unseen []string) {
	if answer != nil {
		for _, gap := range answer.Unchecked {
			if i := slices.IndexFunc(gap.Reasons, isAboutVolumes); i >= 0 {
				unseen = append(unseen, fmt.Sprintf("The agent on %s cannot check every reason, such as %s: %s.", answer.Node, gap.Reasons[i], strings.TrimSuffix(gap.Because, ".")))
			}
		}
		return slices.Clone(answer.Findings), unseen
	}
	if node == nil {
		return nil, nil
	}
	// Each finding has an Event, while a condition tells of only one.
	live, unverified := agentEvents(events, node, now)
	for _, event := range live {
		findings = append(findings, parseTold(event.Reason, event.Message, node.Name))
	}
	for _, raised := range raisedOn(node, now) {
		if !slices.ContainsFunc(live, func(event corev1.Event) bool { return event.Reason == string(raised.Reason) }) {
			findings = append(findings, raised)
		}
	}
	if len(unverified) > 0 {
		unseen = append(unseen, fmt.Sprintf("Node %s has %s that cannot be shown to be its agent's: see kubectl sleuth nodes.", node.Name, words.Count(len(unverified), "Event")))
	}
	return findings, unseen
}

func isAboutVolumes(reason diagnose.Reason) bool {
	return stageOf(reason) != "" || reason == diagnose.OrphanedPodVolume
}

// reportedOfVolume gives what the agents of the volume's nodes say of it.
func reportedOfVolume(view cluster.Volume) (findings []api.Finding, unseen []string) {
	for _, node := range view.Nodes {
		all, gaps := reportedOn(node.Node.Value, node.Agent, view.NodeEvents[node.Name], view.Now)
		findings = append(findings, slices.DeleteFunc(all, func(f api.Finding) bool { return !bearsOn(f, view, node) })...)
		unseen = append(unseen, gaps...)
	}
	return findings, unseen
}

// bearsOn reports whether a finding on one of the volume's nodes is about the volume, or is why it is not mounted for a pod.
func bearsOn(f api.Finding, view cluster.Volume, node cluster.VolumeNode) bool {
	here := podsOn(view, node.Name)
	if node.Agent == nil {
		// An Event has nothing but its words.
		return isAboutVolumes(f.Reason) && (names(f.Message, view.VolumeName) ||
			slices.ContainsFunc(here, func(pod corev1.Pod) bool {
				return objects.Pod(&pod).Stage == facts.PodCreating && names(f.Message, nameOf(&pod))
			}))
	}
	harmed := slices.DeleteFunc(here, func(pod corev1.Pod) bool { return !slices.Contains(f.Pods, nameOf(&pod)) })
	if slices.Contains(f.Volumes, view.VolumeName) {
		// Any pod can give an inline volume that name.
		return f.Owner != diagnose.OwnerWorkload || len(harmed) > 0
	}
	return slices.ContainsFunc(harmed, func(pod corev1.Pod) bool {
		i := slices.IndexFunc(node.Agent.Volumes, func(v api.Volume) bool { return v.Name == view.VolumeName && v.PodUID == string(pod.UID) })
		if i >= 0 {
			return node.Agent.Volumes[i].Problem == string(f.Reason) || (len(f.Volumes) == 0 && stageOf(f.Reason) == mountStage && namesTwice(&pod, view.ClaimName))
		}
		// The agent sees no mount of a hostPath volume.
		return len(f.Volumes) == 0 && objects.Pod(&pod).Stage == facts.PodCreating && orZero(view.Volume.Value).Spec.HostPath == nil
	})
}

// namesTwice is true of a pod that can wait for a claim which is mounted.
func namesTwice(pod *corev1.Pod, claim string) bool {
	return len(slices.DeleteFunc(objects.Pod(pod).Volumes, func(volume facts.Volume) bool { return volume.Claim != claim })) > 1
}

// reportedOfCluster gives what the agents say of any volume.
func reportedOfCluster(view cluster.Storage) (findings []api.Finding, unseen []string) {
	var unwatched []string
	for i, node := range view.Nodes.Items {
		if _, heartbeat := agentConditions(&node); view.Now.Sub(heartbeat) > staleHeartbeat && isReady(&node) && len(node.Status.VolumesInUse) > 0 {
			unwatched = append(unwatched, node.Name)
		}
		all, gaps := reportedOn(&view.Nodes.Items[i], view.Agents[node.Name], view.NodeEvents[node.Name], view.Now)
		for _, f := range all {
			if !isAboutVolumes(f.Reason) {
				continue
			}
			f.SafeSteps = spellOut(f.SafeSteps, diagnose.StepFindHolder, "Give the volume's name to `kubectl sleuth volume`, to see which node has it and whether a detach is safe.")
			findings = append(findings, f)
		}
		unseen = append(unseen, gaps...)
	}
	if len(unwatched) > 0 {
		unseen = append(unseen, "No agent reports on the volumes of "+words.Some(unwatched, 3)+".")
	}
	return findings, unseen
}

// maxOfOneReason is how many findings of a reason are given in full.
const maxOfOneReason = 5

// beyondAPI drops the agents' findings for which the API gives a newer or a better one, and folds the excess of a reason into its last.
func beyondAPI(reported, fromAPI []api.Finding) (kept []api.Finding) {
	reported = slices.DeleteFunc(reported, func(f api.Finding) bool {
		return slices.ContainsFunc(fromAPI, func(own api.Finding) bool {
			samePod := slices.ContainsFunc(own.Pods, func(pod string) bool {
				return slices.Contains(f.Pods, pod) || (len(f.Pods) == 0 && names(f.Message, pod))
			})
			return samePod && (stageOf(own.Reason) == stageOf(f.Reason) || f.Reason == diagnose.VolumeMountTimeout)
		})
	})
	byReason := map[diagnose.Reason][]api.Finding{}
	for _, f := range reported {
		byReason[f.Reason] = append(byReason[f.Reason], f)
	}
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		same := byReason[reason]
		if len(same) > maxOfOneReason {
			last, nodes := &same[maxOfOneReason-1], []string{}
			for _, f := range same[maxOfOneReason:] {
				last.Pods, last.Volumes, nodes = slices.Concat(last.Pods, f.Pods), slices.Concat(last.Volumes, f.Volumes), append(nodes, f.Node)
			}
			last.Message += fmt.Sprintf(" This reason has %s, on %s.", words.Count(len(nodes), "more finding"), words.Some(slices.Compact(nodes), 3))
			same = same[:maxOfOneReason]
		}
		kept = append(kept, same...)
	}
	sortFindings(kept)
	return kept
}
