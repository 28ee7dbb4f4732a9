package judge

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// stageOf is empty for a reason that is not about one volume.
func stageOf(reason diagnose.Reason) StageName {
	switch entry, _ := diagnose.Lookup(reason); {
	case reason == diagnose.VolumeClaimNotReady:
		return claimStage
	case reason == diagnose.VolumeNodeAffinityConflict:
		return volumeStage
	case entry.Condition == diagnose.VolumeAttachProblem:
		return attachmentStage
	case entry.Condition == diagnose.RBDProblem, reason == diagnose.VolumeIOError:
		return deviceStage
	case entry.Condition == diagnose.VolumeMountProblem, entry.Condition == diagnose.VolumeHealthProblem,
		reason == diagnose.VolumeSourceMissing, reason == diagnose.VolumeOwnershipSlow:
		return mountStage
	default:
		return ""
	}
}

func volumesOf(view cluster.Pod, findings []api.Finding) []PodVolume {
	volumes := []PodVolume{}
	for _, spec := range objects.Pod(view.Pod).Volumes {
		chain := view.Chains[spec.Claim]
		onNode := cmp.Or(chain.VolumeName, spec.Name)
		device, mount, problem := nodeStages(view, onNode)
		stages := []Stage{mount}
		if spec.Claim != "" {
			stages = []Stage{claimStageOf(chain), volumeStageOf(chain), attachmentStageOf(view, chain), device, mount}
		}
		var broken bool
		for _, f := range findings {
			about := problem == string(f.Reason) || names(f.Message, chain.VolumeName) ||
				namesAfter(f.Message, "volume", spec.Name) || namesAfter(f.Message, "claim", spec.Claim) ||
				(spec.Claim != "" && len(view.Chains) == 1 && f.Condition != "" && stageOf(f.Reason) == deviceStage)
			if i := slices.IndexFunc(stages, func(s Stage) bool { return s.Name == stageOf(f.Reason) }); about && i >= 0 {
				stages[i].State, stages[i].Detail, broken = Broken, cmp.Or(stages[i].Detail, string(f.Reason)), true
			}
		}
		if spec.Claim != "" || broken || mount.Detail != "" {
			volumes = append(volumes, PodVolume{Name: spec.Name, Stages: stages})
		}
	}
	return volumes
}

func claimStageOf(chain cluster.Chain) Stage {
	switch claim := chain.Claim.Value; {
	case chain.Claim.Missing():
		return Stage{Name: claimStage, State: NotYet, Detail: chain.ClaimName + " does not exist"}
	case claim == nil:
		return Stage{Name: claimStage, State: Unseen, Detail: chain.ClaimName}
	case claim.DeletionTimestamp != nil:
		return Stage{Name: claimStage, State: Done, Detail: chain.ClaimName + ", being deleted"}
	case claim.Status.Phase != corev1.ClaimBound:
		return Stage{Name: claimStage, State: NotYet, Detail: chain.ClaimName + ", " + string(claim.Status.Phase)}
	default:
		return Stage{Name: claimStage, State: Done, Detail: chain.ClaimName + ", Bound"}
	}
}

func volumeStageOf(chain cluster.Chain) Stage {
	switch {
	case chain.Volume.Missing():
		return Stage{Name: volumeStage, State: NotYet, Detail: chain.VolumeName + " does not exist"}
	case chain.VolumeName == "" && chain.Claim.Known:
		return Stage{Name: volumeStage, State: NotYet, Detail: ""}
	case chain.Volume.Value == nil:
		return Stage{Name: volumeStage, State: Unseen, Detail: chain.VolumeName}
	}
	volume := chain.Facts()
	detail := slices.DeleteFunc([]string{volume.Name, volume.Driver, volume.ID}, func(part string) bool { return part == "" })
	if zones := zonesOf(chain.Volume.Value); len(zones) > 0 {
		detail = append(detail, "in "+strings.Join(zones, " and "))
	}
	return Stage{Name: volumeStage, State: Done, Detail: strings.Join(detail, ", ")}
}

func attachmentStageOf(view cluster.Pod, chain cluster.Chain) Stage {
	node := view.Pod.Spec.NodeName
	var details []string
	for i, object := range chain.Attachments.Items {
		a := attachmentOf(&chain.Attachments.Items[i], view.Nodes[object.Spec.NodeName])
		details = append(details, a.Node+" ("+string(a.NodeState)+"): "+a.State)
	}
	if len(details) > 0 && chain.AttachmentTo(node) == nil {
		details = append(details, node+": none")
	}
	detail := strings.Join(details, "; ")
	switch own := chain.AttachmentTo(node); {
	case chain.NoAttach:
		return Stage{Name: attachmentStage, State: NotNeeded, Detail: ""}
	case own != nil && objects.StateOf(own).State == facts.Attached, own == nil && chain.AttachedTo(view.Nodes[node].Value):
		return Stage{Name: attachmentStage, State: Done, Detail: cmp.Or(detail, node+": attached")}
	case node == "", chain.Attachments.Known, chain.VolumeName == "" && chain.Claim.Known, chain.Volume.Value != nil && view.Nodes[node].Known:
		return Stage{Name: attachmentStage, State: NotYet, Detail: detail}
	default:
		return Stage{Name: attachmentStage, State: Unseen, Detail: ""}
	}
}

// nodeStages gives what the agent sees of a volume, and the reason of its finding about it.
func nodeStages(view cluster.Pod, name string) (device, mount Stage, problem string) {
	device, mount = Stage{Name: deviceStage, State: NotYet, Detail: ""}, Stage{Name: mountStage, State: NotYet, Detail: ""}
	if view.Agent == nil {
		if view.Pod.Spec.NodeName != "" {
			device.State, mount.State = Unseen, Unseen
		}
		return device, mount, ""
	}
	hasClaim := slices.ContainsFunc(sortedChains(view), func(chain cluster.Chain) bool { return chain.VolumeName == name })
	for _, volume := range view.Agent.Volumes {
		own := volume.PodUID == string(view.Pod.UID) || (volume.PodUID == "" && volume.Pod == nameOf(view.Pod))
		if volume.Name != name || (!own && !hasClaim) {
			continue
		}
		device.State, device.Detail, problem = Done, cmp.Or(volume.Device, device.Detail), cmp.Or(volume.Problem, problem)
		if own {
			mount.State, mount.Detail = Done, volume.State
			if volume.ReadOnly {
				mount.Detail += ", read-only"
			}
		}
	}
	// The agent sees no mount of a hostPath volume, and a pod cannot start without its volumes.
	if stage := objects.Pod(view.Pod).Stage; device.State == NotYet && (stage == facts.PodStarted || stage == facts.PodConfiguring) {
		device.State, mount.State = Unseen, Unseen
	}
	return device, mount, problem
}

// namesAfter is for a name such as "data", which may also be an ordinary word of the message.
func namesAfter(message, noun, name string) bool {
	return slices.ContainsFunc(strings.Split(message, noun+" ")[1:], func(rest string) bool {
		word, _, _ := strings.Cut(rest, " ")
		return names(word, name)
	})
}
