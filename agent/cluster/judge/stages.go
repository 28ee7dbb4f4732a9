package judge

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster/gather"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/claims"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/pods"
)

// PodVolume is a volume's way to a pod. One without a claim has only a mount, and is given only if something is known of that.
type PodVolume struct {
	// Name is the one in the pod's spec.
	Name   string  `json:"name"`
	Stages []Stage `json:"stages"`
}

// Stage is one step of that way.
type Stage struct {
	Name   StageName  `json:"name"`
	State  StageState `json:"state"`
	Detail string     `json:"detail"`
}

// StageName is "claim", "PV", "attachment", "device" or "mount".
type StageName string

const (
	claimStage      StageName = "claim"
	volumeStage     StageName = "PV"
	attachmentStage StageName = "attachment"
	deviceStage     StageName = "device"
	mountStage      StageName = "mount"
)

// StageState is how a stage stands.
type StageState string

// The states of a stage. Broken is the one that a finding is about.
const (
	Done      StageState = "ok"
	Broken    StageState = "broken"
	NotYet    StageState = "not yet"
	NotNeeded StageState = "not needed"
	Unseen    StageState = "not seen"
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

func volumesOf(view gather.Pod, findings []api.Finding) []PodVolume {
	volumes := []PodVolume{}
	for _, spec := range pods.Facts(view.Pod).Volumes {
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

func claimStageOf(chain gather.Chain) Stage {
	switch claim := chain.Claim.Value; {
	case chain.Claim.Missing():
		return Stage{claimStage, NotYet, chain.ClaimName + " does not exist"}
	case claim == nil:
		return Stage{claimStage, Unseen, chain.ClaimName}
	case claim.DeletionTimestamp != nil:
		return Stage{claimStage, Done, chain.ClaimName + ", being deleted"}
	case claim.Status.Phase != corev1.ClaimBound:
		return Stage{claimStage, NotYet, chain.ClaimName + ", " + string(claim.Status.Phase)}
	default:
		return Stage{claimStage, Done, chain.ClaimName + ", Bound"}
	}
}

func volumeStageOf(chain gather.Chain) Stage {
	switch {
	case chain.Volume.Missing():
		return Stage{volumeStage, NotYet, chain.VolumeName + " does not exist"}
	case chain.VolumeName == "" && chain.Claim.Known:
		return Stage{volumeStage, NotYet, ""}
	case chain.Volume.Value == nil:
		return Stage{volumeStage, Unseen, chain.VolumeName}
	}
	volume := chain.Facts()
	detail := slices.DeleteFunc([]string{volume.Name, volume.Driver, volume.ID}, func(part string) bool { return part == "" })
	if zones := zonesOf(chain.Volume.Value); len(zones) > 0 {
		detail = append(detail, "in "+strings.Join(zones, " and "))
	}
	return Stage{volumeStage, Done, strings.Join(detail, ", ")}
}

func attachmentStageOf(view gather.Pod, chain gather.Chain) Stage {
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
		return Stage{attachmentStage, NotNeeded, ""}
	case own != nil && claims.StateOf(own).State == facts.Attached, own == nil && chain.AttachedTo(view.Nodes[node].Value):
		return Stage{attachmentStage, Done, cmp.Or(detail, node+": attached")}
	case node == "", chain.Attachments.Known, chain.VolumeName == "" && chain.Claim.Known, chain.Volume.Value != nil && view.Nodes[node].Known:
		return Stage{attachmentStage, NotYet, detail}
	default:
		return Stage{attachmentStage, Unseen, ""}
	}
}

// nodeStages gives what the agent sees of a volume, and the reason of its finding about it.
func nodeStages(view gather.Pod, name string) (device, mount Stage, problem string) {
	device, mount = Stage{deviceStage, NotYet, ""}, Stage{mountStage, NotYet, ""}
	if view.Agent == nil {
		if view.Pod.Spec.NodeName != "" {
			device.State, mount.State = Unseen, Unseen
		}
		return device, mount, ""
	}
	hasClaim := slices.ContainsFunc(sortedChains(view), func(chain gather.Chain) bool { return chain.VolumeName == name })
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
	if stage := pods.Facts(view.Pod).Stage; device.State == NotYet && (stage == facts.PodStarted || stage == facts.PodConfiguring) {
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
