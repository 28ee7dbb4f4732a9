package cluster

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/lookup"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// Pod is all that bears on one pod.
type Pod struct {
	Basis
	Pod *corev1.Pod
	// Chains has one for each claim, by its name. Unless the pod waits, only the attachment to its own node is read.
	Chains map[string]Chain
	// Nodes has the pod's own and those that its volumes are attached to, by name.
	Nodes map[string]Object[corev1.Node]
	// AllNodes is read for a pod that has no node.
	AllNodes List[corev1.Node]
	Events   []corev1.Event
	// Agent is nil if the node's agent did not answer.
	Agent *api.Node
	// NodeEvents are those on its node. They are read only if the agent did not answer, and the node is NotReady.
	NodeEvents []corev1.Event
	// Neighbours are the node's pods. They are read only if the agent did not answer, and the pod was stopped lately.
	Neighbours *facts.Statuses
	// Bound is what the agent's own probe makes of the claims of a pod that waits.
	Bound []facts.BoundVolume
	// Attachers are those of the volumes that the pod waits to have attached.
	Attachers []Attacher
}

// Pod fails only if the pod itself cannot be read.
func (c *Client) Pod(ctx context.Context, namespace, name string) (view Pod, err error) {
	r, err := c.begin(ctx)
	if err != nil {
		return view, err
	}
	object, err := tryGet[corev1.Pod](r, podResource, namespace, name)
	if err != nil {
		return view, err
	} else if object.Missing() {
		return view, fmt.Errorf("there is no pod %s in namespace %s", name, namespace)
	}
	view = Pod{Pod: object.Value, Chains: map[string]Chain{}, Nodes: map[string]Object[corev1.Node]{}}
	pod, node := objects.Pod(view.Pod), view.Pod.Spec.NodeName
	view.Events = list[corev1.Event](r, query{resource: eventResource, namespace: namespace, fields: "involvedObject.uid=" + pod.UID}, nil).Items
	for _, volume := range pod.Volumes {
		if _, done := view.Chains[volume.Claim]; volume.Claim != "" && !done {
			view.Chains[volume.Claim] = r.fromClaim(namespace, volume.Claim, get[corev1.PersistentVolumeClaim](r, claimResource, namespace, volume.Claim))
		}
	}

	if node != "" {
		view.Nodes[node] = get[corev1.Node](r, nodeResource, "", node)
		r.addAttachments(&view, pod.State == facts.PodCreating)
		if pod.State == facts.PodCreating {
			// Whatever it cannot read has been missed above.
			view.Bound, _ = lookup.Volumes(ctx, c.api, node, pod, r.now())
		}
		if view.Agent = r.askNode(node); view.Agent == nil {
			view.Neighbours = r.neighbours(pod, view.Nodes[node].Value)
			if own := view.Nodes[node].Value; own != nil && !isReady(own) {
				view.NodeEvents = byObject(r.nodeEvents())[node]
			}
		}
	} else if len(view.Chains) > 0 {
		view.AllNodes = list(r, query{resource: nodeResource}, slim)
	}
	view.Basis, err = r.end()
	return view, err
}

// addAttachments lists the cluster's only if the pod waits for one, since they cannot be selected by volume.
func (r *reader) addAttachments(view *Pod, waits bool) {
	node := view.Pod.Spec.NodeName
	var unattached []string
	for claim, chain := range view.Chains {
		volume := chain.Volume.Value
		if volume == nil || chain.NoAttach {
			continue
		}
		attached := chain.AttachedTo(view.Nodes[node].Value)
		if csi := chain.CSI(); csi != nil {
			own := get[storagev1.VolumeAttachment](r, attachmentResource, "", objects.AttachmentName(csi, node))
			if chain.Attachments.Known = own.Known; own.Value != nil {
				chain.Attachments.Items = append(chain.Attachments.Items, *own.Value)
			}
			view.Chains[claim], attached = chain, objects.StateOf(own.Value).State == facts.Attached
		}
		if waits && !attached {
			unattached = append(unattached, claim)
		}
	}
	if len(unattached) == 0 {
		return
	}
	slices.Sort(unattached)
	all := list(r, query{resource: attachmentResource}, func(a *storagev1.VolumeAttachment) bool {
		return slices.ContainsFunc(unattached, func(claim string) bool { return view.Chains[claim].owns(a) })
	})
	var drivers []string
	for _, claim := range unattached {
		chain := view.Chains[claim]
		if all.Known {
			chain.Attachments = List[storagev1.VolumeAttachment]{
				Items: slices.DeleteFunc(slices.Clone(all.Items), func(a storagev1.VolumeAttachment) bool { return !chain.owns(&a) }), Known: true,
			}
		}
		for _, attachment := range chain.Attachments.Items {
			if _, done := view.Nodes[attachment.Spec.NodeName]; !done {
				view.Nodes[attachment.Spec.NodeName] = get[corev1.Node](r, nodeResource, "", attachment.Spec.NodeName)
			}
		}
		if driver := chain.Driver(); driver != "" && !slices.Contains(drivers, driver) {
			drivers = append(drivers, driver)
		}
		view.Chains[claim] = chain
	}
	view.Attachers = r.attachers(drivers)
}

// slim drops the bulk of a Node, which nothing here reads, and keeps the rest.
func slim(node *corev1.Node) bool {
	node.ManagedFields, node.Status.Images = nil, nil
	return true
}
