package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// podVolumes gives the way of each of the pod's volumes, and marks the parts that the findings are about. agent may be nil.
func podVolumes(c *facts.Cluster, agent *api.Node, findings []api.Finding) []api.PodVolume {
	pod, volumes := c.Pods[0], []api.PodVolume{}
	for _, spec := range pod.Volumes {
		volume, name := volumeOfClaim(pod, spec.Claim), spec.Name
		if volume != nil {
			name = cmp.Or(volume.Name, name)
		}
		device, mount, problem := partsOnNode(pod, agent, name, volume != nil)
		parts := []api.VolumeStage{mount}
		if volume != nil {
			parts = []api.VolumeStage{claimPart(volume.PVC), volumePart(volume), attachmentPart(c, pod.Node, volume), device, mount}
		}
		var broken bool
		for _, f := range findings {
			isAbout := problem == string(f.Reason) || slices.Contains(f.Volumes, name) ||
				slices.Contains(f.Objects, api.Object{Resource: facts.Claims, Namespace: pod.Namespace, Name: spec.Claim})
			if i := slices.IndexFunc(parts, func(part api.VolumeStage) bool { return part.Name == entryOf(f).Breaks }); isAbout && i >= 0 {
				parts[i].State, parts[i].Detail, broken = api.Broken, cmp.Or(parts[i].Detail, string(f.Reason)), true
			}
		}
		if volume != nil || broken || mount.Detail != "" {
			volumes = append(volumes, api.PodVolume{Name: spec.Name, Stages: parts})
		}
	}
	return volumes
}

func volumeOfClaim(pod facts.ClusterPod, claim string) *facts.ClusterVolume {
	if i := slices.IndexFunc(pod.Claimed, func(volume *facts.ClusterVolume) bool { return volume.PVC.Name == claim }); i >= 0 {
		return pod.Claimed[i]
	}
	return nil
}

func claimPart(claim facts.Claim) api.VolumeStage {
	part := api.VolumeStage{Name: diagnose.PartClaim, State: api.NotYet, Detail: claim.Name + ", " + claim.Phase}
	switch {
	case claim.Presence == facts.Absent:
		part.Detail = claim.Name + " does not exist"
	case claim.Presence == facts.NotRead:
		part.State, part.Detail = api.Unseen, claim.Name
	case !claim.Deleted.IsZero():
		part.State, part.Detail = api.Done, claim.Name+", being deleted"
	case claim.IsUsable():
		part.State = api.Done
	}
	return part
}

func volumePart(volume *facts.ClusterVolume) api.VolumeStage {
	part := api.VolumeStage{Name: diagnose.PartVolume, State: api.NotYet}
	switch {
	case volume.Presence == facts.Present:
		detail := slices.DeleteFunc([]string{volume.Name, volume.Driver, volume.ID}, func(word string) bool { return word == "" })
		if len(volume.Zones) > 0 {
			detail = append(detail, "in "+strings.Join(volume.Zones, " and "))
		}
		part.State, part.Detail = api.Done, strings.Join(detail, ", ")
	case volume.Presence == facts.Absent:
		part.Detail = volume.Name + " does not exist"
	case !isUnbound(volume):
		part.State, part.Detail = api.Unseen, volume.Name
	}
	return part
}

func isUnbound(volume *facts.ClusterVolume) bool {
	return volume.Name == "" && volume.PVC.Presence != facts.NotRead
}

func attachmentPart(c *facts.Cluster, node string, volume *facts.ClusterVolume) api.VolumeStage {
	own, details := volume.AttachmentTo(node), []string{}
	for _, a := range volume.Attachments {
		details = append(details, fmt.Sprintf("%s (%s): %s", a.Node, c.Node(a.Node).State, a.Progress()))
	}
	if len(details) > 0 && own == nil {
		details = append(details, node+": none")
	}
	part := api.VolumeStage{Name: diagnose.PartAttachment, State: api.Unseen}
	switch detail := strings.Join(details, "; "); {
	case volume.NoAttach:
		part.State = api.NotNeeded
	case own != nil && own.State == facts.Attached, own == nil && slices.Contains(volume.AttachedTo, node):
		part.State, part.Detail = api.Done, cmp.Or(detail, node+": attached")
	case node == "", volume.AllAttachments, isUnbound(volume), volume.Presence == facts.Present && c.Node(node).State != facts.NodeNotSeen:
		part.State, part.Detail = api.NotYet, detail
	}
	return part
}

// partsOnNode gives what the agent sees of a volume, and the reason of its finding about it. Only a claim's volume can be staged for another pod.
func partsOnNode(pod facts.ClusterPod, agent *api.Node, name string, hasClaim bool) (device, mount api.VolumeStage, problem string) {
	device, mount = api.VolumeStage{Name: diagnose.PartDevice, State: api.NotYet}, api.VolumeStage{Name: diagnose.PartMount, State: api.NotYet}
	for _, volume := range ptr.Deref(agent, api.Node{}).Volumes {
		own := volume.PodUID == pod.UID || (volume.PodUID == "" && volume.Pod == pod.String())
		if volume.Name != name || (!own && !hasClaim) {
			continue
		}
		device.State, device.Detail, problem = api.Done, cmp.Or(volume.Device, device.Detail), cmp.Or(volume.Problem, problem)
		if own {
			if mount.State, mount.Detail = api.Done, volume.State; volume.ReadOnly {
				mount.Detail += ", read-only"
			}
		}
	}
	// The agent sees no mount of a hostPath volume, and a pod cannot start without its volumes.
	hasVolumes := pod.State == facts.PodStarted || pod.State == facts.PodConfiguring
	if device.State == api.NotYet && pod.Node != "" && (agent == nil || hasVolumes) {
		device.State, mount.State = api.Unseen, api.Unseen
	}
	return device, mount, problem
}
