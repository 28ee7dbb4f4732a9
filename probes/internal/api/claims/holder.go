package claims

import (
	"cmp"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// hold is what is remembered of another node's hold on a volume.
type hold struct {
	node string
	// shared says that a pod on that node was entitled to the volume at the last lookup. freed is when that was found to have ended.
	shared      bool
	freed, used time.Time
}

// heldElsewhere says which other node has the volume, and whether a pod there has a right to it.
// Its State is zero if no node is known to. csi is nil for a volume that has no VolumeAttachments.
func (p *pass) heldElsewhere(pod facts.Pod, claim string, volume *corev1.PersistentVolume, csi *corev1.CSIPersistentVolumeSource) (held facts.Attachment, known bool) {
	if !objects.Describe(volume).SingleNode {
		return held, true
	}
	key := volume.Name
	if csi != nil {
		key = objects.AttachmentName(csi, p.node)
	}
	h := cmp.Or(p.holds[key], new(hold))
	p.holds[key], h.used = h, p.now

	event, known := p.multiAttach(pod, volume.Name)
	if !known {
		return held, false
	}
	isOn := func(node string) bool {
		if node == "" || node == p.node {
			return false
		}
		held = p.holdOf(node, pod, claim, volume, csi)
		return held.State != facts.AttachUnknown
	}
	found, searched := isOn(h.node) || isOn(p.nodeOfUser(pod, claim, event.user)), false
	if !found && csi != nil && (p.budget == nil || p.now.Sub(pod.Admitted) >= searchDelay(p.node)) {
		var nodes []string
		nodes, searched = p.attachedNodes(pod, csi)
		found = slices.ContainsFunc(nodes, isOn)
	}
	switch {
	case found:
		h.node = held.Holder.Node
	case p.lacking:
		held.State, held.Stale = event.state, true
	case !searched && (h.node == "" || csi == nil):
		held.State = event.state // The controller's Event is believed until the VolumeAttachments have been seen.
	}
	if held.State != facts.AttachUnknown {
		held.Error = cmp.Or(held.Error, event.text)
	}
	if h.shared && held.State != facts.SharedWithPod {
		h.freed = p.now
	}
	h.shared, held.Since = held.State == facts.SharedWithPod, h.freed
	return held, true
}

// holdOf reads how a node has the volume. Its State is zero if the node does not, or if that is not known yet.
func (p *pass) holdOf(name string, pod facts.Pod, claim string, volume *corev1.PersistentVolume, csi *corev1.CSIPersistentVolumeSource) facts.Attachment {
	freshAfter := p.now.Add(-p.refresh(pod))
	held := facts.Attachment{State: facts.HeldElsewhere, Holder: facts.VolumeHolder{Node: name}}
	holder := &held.Holder
	// Another PersistentVolume of the same disk has users that cannot be found by this claim.
	isOtherPV := false
	if csi != nil {
		holder.Attachment = objects.AttachmentName(csi, name)
		object, _ := get[storagev1.VolumeAttachment](p, attachmentAt(holder.Attachment), freshAfter)
		if object == nil {
			return facts.Attachment{}
		}
		state := objects.StateOf(object)
		holder.Detaching, held.Error = state.State == facts.Detaching, state.Error
		isOtherPV = object.Spec.Source.PersistentVolumeName != nil && *object.Spec.Source.PersistentVolumeName != volume.Name
	}
	node, nodeRead := get[corev1.Node](p, nodeAt(name), freshAfter)
	there, podsRead := getWith(p, podsAt(pod.Namespace, "spec.nodeName="+name), freshAfter, decodePods)
	if nodeRead.IsZero() || there == nil {
		return facts.Attachment{}
	}
	if holder.Deleted = node == nil; node != nil {
		holder.NotReady = !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
		holder.OutOfService = slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
	}
	hasRight := isOtherPV
	for _, other := range *there {
		if !other.uses(claim) {
			continue
		}
		// The deadline is compared with the time of the answer, as the pod may have gone since.
		inTime := other.State != facts.PodLeaving || podsRead.Before(other.DeleteBy.Add(overdue))
		if !hasRight {
			holder.Pod, holder.PodLeaving = other.PodRef, other.State == facts.PodLeaving
		}
		hasRight = hasRight || inTime
	}
	if hasRight && !holder.IsDown() && !holder.Detaching {
		held.State = facts.SharedWithPod
	}
	held.Stale = p.isStale(pod, nodeRead) || p.isStale(pod, podsRead)
	return held
}

// placedPod is a pod and its node.
type placedPod struct {
	facts.Pod
	node string
}

// uses reports whether the attach controller keeps the claim's volume attached for the pod.
func (p placedPod) uses(claim string) bool {
	return slices.Contains(p.Claims(), claim) && p.State != facts.PodFinished && (p.State != facts.PodLeaving || !p.Stopped)
}

func podsAt(namespace, selector string) url.URL {
	return url.URL{
		Path:     coreAPI + "namespaces/" + namespace + "/pods",
		RawQuery: url.Values{"fieldSelector": {selector}, "resourceVersion": {"0"}}.Encode(),
	}
}

func decodePods(body *json.Decoder, into *[]placedPod) error {
	return eachItem(body, func(pod *corev1.Pod) { *into = append(*into, placedPod{objects.Pod(pod), pod.Spec.NodeName}) })
}

// nodeOfUser is empty unless the named pod exists and has the claim.
func (p *pass) nodeOfUser(pod facts.Pod, claim, name string) string {
	if name == "" {
		return ""
	}
	found, _ := getWith(p, podsAt(pod.Namespace, "metadata.name="+name), pod.Admitted, decodePods)
	if found == nil || len(*found) == 0 || !slices.Contains((*found)[0].Claims(), claim) {
		return ""
	}
	return (*found)[0].node
}

// multiAttachEvent is the attach controller's Event about a volume that another node has.
type multiAttachEvent struct {
	state facts.AttachState
	// text is fit to quote, and user is the first pod that it names.
	text, user string
}

// multiAttach reads the pod's Events. The controller says it once, so one that is found is not sought again.
func (p *pass) multiAttach(pod facts.Pod, volume string) (found multiAttachEvent, known bool) {
	address := url.URL{
		Path:     coreAPI + "namespaces/" + pod.Namespace + "/events",
		RawQuery: url.Values{"fieldSelector": {"reason=FailedAttachVolume,involvedObject.uid=" + pod.UID}}.Encode(),
	}
	for _, freshAfter := range []time.Time{pod.Admitted, p.now.Add(-settledFor)} {
		events, read := get[corev1.EventList](p, address, freshAfter)
		if known = !read.IsZero(); events == nil {
			break
		}
		for _, event := range events.Items {
			if m := multiAttachText.FindStringSubmatch(event.Message); m != nil && m[1] == volume {
				found = multiAttachEvent{state: facts.HeldElsewhere, text: quote.Clean(m[0]), user: m[2]}
				if strings.Contains(m[0], "already used by") {
					found.state = facts.SharedWithPod
				}
				return found, true
			}
		}
	}
	return found, known
}

// multiAttachText matches only the controller's own words, since a tenant can write such an Event too.
var multiAttachText = regexp.MustCompile(`^(?:Multi-Attach error|Waiting for detach) for volume "([^"]*)" Volume is already ` +
	`(?:exclusively attached to one node|used by (?:pod\(s\) ([a-z0-9.-]+)|\d+ pod\(s\) in different namespaces))`)
