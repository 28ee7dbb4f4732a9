package judge

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// Volume says who holds a volume, and whether a detach is safe.
func (j Judge) Volume(view cluster.Volume) VolumeReport {
	report := VolumeReport{Volume: j.volumeOf(view.Chain), Warnings: []string{}, Attachments: []Attachment{}, Holders: []Holder{}, Waiting: []VolumeNode{}}
	if view.Attacher != nil {
		report.Attacher = new(attacherOf(*view.Attacher))
	}
	for _, node := range view.Nodes {
		holder := Holder{VolumeNode: VolumeNode{Node: node.Name, Pods: []string{}}, Devices: []string{}, Fencing: []string{}}
		holder.State, holder.Since = stateOf(node.Node)
		for _, pod := range podsOn(view, node.Name) {
			holder.Pods = append(holder.Pods, nameOf(&pod))
		}
		if holder.Verdict, holder.Because = verdictOn(view, node); holder.Verdict != api.InUse && onlyWaits(view, node) {
			report.Waiting = append(report.Waiting, holder.VolumeNode)
			continue
		}
		if doubtAnswer(view, node) == "" {
			holder.Devices = append(holder.Devices, node.Hold.Devices...)
		}
		m := machineBehind(view, node.Name)
		if m.state.IsDown() {
			holder.Alive = m.signOfLife
		}
		if warning := forcedDetach(view, m, holder.Verdict); warning != "" && holder.Verdict != api.Released {
			report.Warnings = append(report.Warnings, warning)
		}
		if m.isSilent() {
			holder.Fencing = j.fencing(view, m)
		}
		report.Holders = append(report.Holders, holder)
	}
	for i, attachment := range view.Attachments.Items {
		report.Attachments = append(report.Attachments, attachmentOf(&view.Attachments.Items[i], nodeIn(view, attachment.Spec.NodeName)))
	}
	// What goes wrong on a node is why the volume does not leave it.
	fromAPI := j.volumeFindings(view, report)
	reported, unseen := reportedOfVolume(view)
	report.Report = newReport(view.Basis, append(beyondAPI(reported, fromAPI), fromAPI...))
	report.Unseen = append(report.Unseen, unseen...)
	return report
}

func nodeIn(view cluster.Volume, name string) cluster.Object[corev1.Node] {
	if i := slices.IndexFunc(view.Nodes, func(node cluster.VolumeNode) bool { return node.Name == name }); i >= 0 {
		return view.Nodes[i].Node
	}
	return cluster.Object[corev1.Node]{}
}

func machineBehind(view cluster.Volume, name string) machine {
	answered := slices.ContainsFunc(view.Nodes, func(node cluster.VolumeNode) bool {
		return node.Name == name && node.Hold != nil && node.Hold.Node == name
	})
	return machineOf(name, nodeIn(view, name), answered, view.Basis)
}

// onlyWaits reports whether the node is known never to have been given the volume. Its volumesInUse
// says nothing of that, since a kubelet lists a volume there before it is attached.
func onlyWaits(view cluster.Volume, node cluster.VolumeNode) bool {
	here := podsOn(view, node.Name)
	return !view.NoAttach && view.Volume.Value != nil && view.Attachments.Known && node.Node.Value != nil && isReady(node.Node.Value) &&
		view.AttachmentTo(node.Name) == nil && !view.AttachedTo(node.Node.Value) &&
		len(here) > 0 && !slices.ContainsFunc(here, func(pod corev1.Pod) bool { return objects.Pod(&pod).Stage != facts.PodCreating })
}

func (j Judge) volumeOf(chain cluster.Chain) Volume {
	known := chain.Facts()
	out := Volume{Name: known.Name, Driver: known.Driver, ID: known.ID, StorageClass: chain.ClassName(), Zones: []string{}}
	if chain.ClaimName != "" {
		out.Claim = chain.Namespace + "/" + chain.ClaimName
	}
	if volume := chain.Volume.Value; volume != nil {
		destroys, sentence := deletionOf(chain)
		out.Phase, out.Zones, out.DeletionDestroysData, out.Deletion = string(volume.Status.Phase), append(out.Zones, zonesOf(volume)...), &destroys, sentence
		if destroys && (volume.Status.Phase == corev1.VolumeReleased || volume.Status.Phase == corev1.VolumeFailed) {
			out.KeepData = j.retain(volume.Name)
		}
	} else if claim := chain.Claim.Value; claim != nil {
		out.Phase = string(claim.Status.Phase)
	}
	return out
}
