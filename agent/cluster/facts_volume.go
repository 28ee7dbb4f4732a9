package cluster

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// addVolume compares the volume with the given nodes, and with no others.
func addVolume(c *facts.Cluster, chain Chain, nodes []corev1.Node) *facts.ClusterVolume {
	query := chain.Query()
	out := &facts.ClusterVolume{
		BoundVolume: chain.Facts(), Presence: chain.Volume.presence(), ClassName: chain.ClassName(), ClassMissing: chain.Class.Missing(),
		ServedBy: query.Driver, RBDImage: query.RBDImage,
		PVC:      facts.Claim{Namespace: chain.Namespace, Name: chain.ClaimName, Presence: chain.Claim.presence()},
		Attacher: chain.Driver(), NoAttach: chain.NoAttach, AllAttachments: chain.Attachments.Known,
	}
	c.Volumes = append(c.Volumes, out)
	if claim := chain.Claim.Value; claim != nil {
		out.PVC.Phase, out.PVC.NodeSelected = string(claim.Status.Phase), claim.Annotations["volume.kubernetes.io/selected-node"] != ""
		out.PVC.Deleted = ptr.Deref(claim.DeletionTimestamp, metav1.Time{}).Time
		out.PVC.Resize, out.PVC.Created, out.PVC.Finalizers = objects.ResizeOf(claim), claim.CreationTimestamp.Time, claim.Finalizers
		out.PVC.Provisioning = objects.ProvisioningOf(claim, newestFirst(chain.Events.Items), chain.Events.Known)
	}
	if class := chain.Class.Value; class != nil {
		out.Class = new(classFacts(class))
	}
	for i, object := range chain.Attachments.Items {
		attachment := facts.VolumeAttachment{
			Attachment: objects.StateOf(&chain.Attachments.Items[i]), Volume: ptr.Deref(object.Spec.Source.PersistentVolumeName, facts.InlineVolume),
			Driver: object.Spec.Attacher, Node: object.Spec.NodeName, Created: object.CreationTimestamp.Time, Finalizers: object.Finalizers,
		}
		attachment.Name = object.Name
		out.Attachments = append(out.Attachments, attachment)
	}
	volume := chain.Volume.Value
	if volume == nil {
		return out
	}

	out.Phase, out.ReclaimPolicy = string(volume.Status.Phase), string(volume.Spec.PersistentVolumeReclaimPolicy)
	switch source := volume.Spec; {
	case source.AWSElasticBlockStore != nil:
		out.Cloud = "aws"
	case source.GCEPersistentDisk != nil:
		out.Cloud = "gce"
	case source.CSI != nil:
		out.RBDNBD = source.CSI.VolumeAttributes["mounter"] == "rbd-nbd"
	}
	terms := placementOf(volume)
	if out.Zones = zonesOf(terms); len(terms) > 0 && (len(nodes) > 0 || !c.AllNodes) {
		out.Conflicts = map[string]facts.AffinityConflict{"": objects.ConflictOf(terms, &corev1.Node{})}
	}
	for i := range nodes {
		node := &nodes[i]
		if out.Conflicts != nil {
			out.Conflicts[node.Name] = objects.ConflictOf(terms, node)
		}
		if chain.InUseOn(node) {
			out.InUseOn = append(out.InUseOn, node.Name)
		}
		if chain.AttachedTo(node) {
			out.AttachedTo = append(out.AttachedTo, node.Name)
		}
	}
	out.HasAffinity = volume.Spec.NodeAffinity != nil
	return out
}

func classFacts(class *storagev1.StorageClass) facts.StorageClass {
	return facts.StorageClass{
		Name: class.Name, Provisioner: class.Provisioner, Parameters: class.Parameters, Immediate: objects.BindsImmediately(class),
		Confined: slices.ContainsFunc(class.AllowedTopologies, func(term corev1.TopologySelectorTerm) bool {
			return slices.ContainsFunc(term.MatchLabelExpressions, func(want corev1.TopologySelectorLabelRequirement) bool { return facts.IsZoneLabel(want.Key) })
		}),
	}
}

// placementOf gives the terms by which the scheduler confines a volume. An older in-tree one has only a label.
func placementOf(volume *corev1.PersistentVolume) (terms []corev1.NodeSelectorTerm) {
	if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		return affinity.Required.NodeSelectorTerms
	}
	keys := []string{corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone}
	if volume.Labels[keys[0]] == "" {
		slices.Reverse(keys)
	}
	for _, key := range keys {
		if zones := volume.Labels[keys[0]]; zones != "" {
			want := corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: strings.Split(zones, "__")}
			terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{want}})
		}
	}
	return terms
}

func zonesOf(terms []corev1.NodeSelectorTerm) (zones []string) {
	for _, term := range terms {
		for _, want := range term.MatchExpressions {
			if facts.IsZoneLabel(want.Key) && want.Operator == corev1.NodeSelectorOpIn {
				zones = append(zones, want.Values...)
			}
		}
	}
	slices.Sort(zones)
	return slices.Compact(slices.DeleteFunc(zones, func(zone string) bool { return zone == "" }))
}

// boundVolumes gives what an agent's claims probe would find for each pod that waits on a node, where the facts show a conflict or an attachment.
func boundVolumes(c *facts.Cluster) (all []facts.BoundVolume) {
	for _, pod := range c.Pods {
		for _, volume := range pod.Claimed {
			if pod.Node == "" || pod.State != facts.PodCreating || volume.Presence != facts.Present {
				continue
			}
			bound := volume.BoundVolume
			bound.PodUID, bound.Claim = pod.UID, volume.PVC.Name
			if volume.HasAffinity {
				bound.Conflict = volume.ConflictWith(pod.Node)
			}
			if c.Scope == facts.OneVolume && bound.Conflict.Label == "" && !c.Node(pod.Node).State.IsDown() {
				bound.Driver, bound.Attachment = volume.Attacher, attachmentFor(c, pod.Node, volume)
			}
			if bound.Conflict.Label != "" || bound.Attachment.State != facts.AttachUnknown {
				all = append(all, bound)
			}
		}
	}
	return all
}

// attachmentFor gives the state of the volume's attachment to a node, or the other node that keeps it from having one.
func attachmentFor(c *facts.Cluster, node string, volume *facts.ClusterVolume) facts.Attachment {
	switch own := volume.AttachmentTo(node); {
	case own != nil:
		return own.Attachment
	case !c.OnlyWaits(node, volume):
		return facts.Attachment{}
	case volume.SingleNode && len(volume.Nodes()) > 0:
		return heldBy(c, c.Node(volume.Nodes()[0]), volume)
	case volume.Attacher != "":
		return facts.Attachment{State: facts.AttachNotRequested}
	}
	return facts.Attachment{}
}

func heldBy(c *facts.Cluster, node facts.ClusterNode, volume *facts.ClusterVolume) facts.Attachment {
	held := facts.Attachment{State: facts.HeldElsewhere, Holder: facts.VolumeHolder{
		Node: node.Name, NotReady: node.State == facts.NodeNotReady, Deleted: node.State == facts.NodeDeleted, OutOfService: node.OutOfService != "",
	}}
	if attachment := volume.AttachmentTo(node.Name); attachment != nil {
		held.Holder.Attachment, held.Holder.Detaching, held.Error = attachment.Name, attachment.State == facts.Detaching, attachment.Error
	}
	for _, pod := range c.PodsOn(node.Name, volume) {
		if !pod.KeepsAttached || held.State == facts.SharedWithPod {
			continue
		}
		held.Holder.Pod, held.Holder.PodLeaving = pod.PodRef, !pod.DeleteBy.IsZero()
		// Only on a Ready node can it be the workload's doing.
		if node.State == facts.NodeReady && !held.Holder.Detaching && (pod.DeleteBy.IsZero() || c.Time.Before(pod.DeleteBy)) {
			held.State = facts.SharedWithPod
		}
	}
	return held
}
