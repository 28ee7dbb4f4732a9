package facts

import (
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Cluster is what kubectl sleuth has read from the API, beyond what one node's agent can see.
// Any read can be refused, so each part says whether it is complete.
type Cluster struct {
	// Time is when the reading ended, by the apiserver's clock.
	Time    time.Time
	Scope   Scope
	Version Version
	// KubectlFlags choose the cluster, so that a pasted command goes to the same one.
	KubectlFlags []string
	// Nodes is by name. AllNodes says that it has every Node of the cluster.
	Nodes    map[string]ClusterNode
	AllNodes bool
	// AllPods says that Pods has every pod that names one of Volumes.
	Pods      []ClusterPod
	AllPods   bool
	Volumes   []*ClusterVolume
	Classes   []StorageClass
	Attachers []Attacher
	Workloads []Workload
	// Budgets are read only for the pods that a drain of one node would evict.
	Budgets []Budget
}

// Scope is what a command asks about, and so what was read.
type Scope int

// The scopes.
const (
	OnePod Scope = iota
	OneVolume
	AllVolumes
	AllNodes
	ManyPods
	OneNode
)

// Version is an apiserver's, such as {34, 3} for 1.34.3. It is zero if it is not known.
type Version struct{ Minor, Patch int }

// AtLeast reports whether the version is known to be the given one or later.
func (v Version) AtLeast(minor, patch int) bool {
	return v.Minor > minor || (v.Minor == minor && v.Patch >= patch)
}

// MayBeAtLeast is also true of a version that is not known.
func (v Version) MayBeAtLeast(minor int) bool { return v.Minor == 0 || v.Minor >= minor }

// OutOfServiceFrom is the minor version from which the out-of-service taint works by default.
const OutOfServiceFrom = 26

// Presence is the result of reading one object.
type Presence int

// The results.
const (
	NotRead Presence = iota
	Absent
	Present
)

// NodeState is how a node stands with the control plane.
type NodeState string

// The states of a node.
const (
	NodeReady    NodeState = "Ready"
	NodeNotReady NodeState = "NotReady"
	NodeDeleted  NodeState = "deleted"
	NodeNotSeen  NodeState = "not seen"
)

// IsDown reports whether the node is known to be NotReady or deleted.
func (s NodeState) IsDown() bool { return s == NodeNotReady || s == NodeDeleted }

// ClusterNode is a Node.
type ClusterNode struct {
	Name  string
	State NodeState
	// Since is when the state began, if that is known.
	Since time.Time
	// KubeletReports says that the kubelet wrote the Ready condition. Once it is silent, the control plane writes Unknown.
	KubeletReports bool
	// Heartbeat is when the node's agent last wrote its conditions, and Answered says that it has just answered a request.
	Heartbeat time.Time
	Answered  bool
	// OutOfService is the effect of the taint of that name. It is empty if there is none, or if this version ignores it.
	OutOfService string
	Cordoned     bool
	ProviderID   string
	Labels       map[string]string
	// CephAddress is the one by which Ceph knows the node, if its agent has left one. Addresses has it too.
	CephAddress netip.Addr
	Addresses   []string
	// VolumesInUse has the unique names in the Node's status.
	VolumesInUse []string
	// Statuses is read only for some nodes whose agent does not run.
	Statuses *Statuses
}

// Node gives a node by its name, whether or not it was read.
func (c *Cluster) Node(name string) ClusterNode {
	if node, ok := c.Nodes[name]; ok {
		return node
	} else if c.AllNodes && name != "" {
		return ClusterNode{Name: name, State: NodeDeleted}
	}
	return ClusterNode{Name: name, State: NodeNotSeen}
}

// Statuses is what the API shows of all the pods on one node.
type Statuses struct {
	Pods []Pod
	// AgentPod and Cleared are as in Runtime.
	AgentPod string
	Cleared  time.Time
	// Ready is when the Node last became Ready. It stands in for the time of boot.
	Ready time.Time
	// Losses has a SandboxLost for each of the kubelet's Events of one. They are read only where no status shows its sandbox, as before 1.29.
	Losses []Series
}

// ClusterPod is a pod on any node, or on none.
type ClusterPod struct {
	Pod
	Node string
	// Status is much like kubectl's STATUS.
	Status  string
	Created time.Time
	// Pending is the phase, and Ready the condition.
	Pending, Ready bool
	Images         []string
	// Refused says that the scheduler has found no node for the pod, and Refusal is its message.
	Refused      bool
	Refusal      string
	RefusedSince time.Time
	// Unselected names the nodes that the node selector or affinity of such a pod rules out.
	Unselected []string
	// KeepsAttached says that the attach controller still keeps the pod's volumes attached for it.
	KeepsAttached bool
	// Claimed has those of Cluster.Volumes that the pod names.
	Claimed []*ClusterVolume
}

// NodeOf is empty unless the pod with that UID has a node.
func (c *Cluster) NodeOf(uid string) string {
	if i := slices.IndexFunc(c.Pods, func(pod ClusterPod) bool { return pod.UID == uid }); i >= 0 {
		return c.Pods[i].Node
	}
	return ""
}

// PodsOn gives the pods on a node that name the volume.
func (c *Cluster) PodsOn(node string, volume *ClusterVolume) (pods []ClusterPod) {
	for _, pod := range c.Pods {
		if pod.Node == node && slices.Contains(pod.Claimed, volume) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// OnlyWaits reports whether a node's pods wait for a volume that is known never to have been attached there. It ignores
// volumesInUse, since a kubelet lists a volume there before it is attached.
func (c *Cluster) OnlyWaits(node string, volume *ClusterVolume) bool {
	pods := c.PodsOn(node, volume)
	return !volume.NoAttach && volume.Presence == Present && volume.AllAttachments && c.Node(node).State == NodeReady &&
		!slices.Contains(volume.Nodes(), node) && volume.Holds[node].Verdict != InUse &&
		len(pods) > 0 && !slices.ContainsFunc(pods, func(pod ClusterPod) bool { return pod.State != PodCreating })
}

// ClusterVolume is a PersistentVolume with its claim and its attachments. Any of them can exist without the others.
type ClusterVolume struct {
	// BoundVolume has only what the volume says of itself. Its Name is empty for a claim that is not bound.
	BoundVolume
	Presence             Presence
	Phase, ReclaimPolicy string
	// PVC has no name for a volume that has no claim.
	PVC Claim
	// Class is nil unless the StorageClass called ClassName was read.
	ClassName string
	Class     *StorageClass
	// ClassMissing says that no StorageClass of that name exists.
	ClassMissing bool
	Zones        []string
	// Conflicts says how the volume's placement rules out each node that its pods have or might get, by the node's name. The
	// empty name stands for a node with no labels.
	Conflicts map[string]AffinityConflict
	// HasAffinity is false for a volume that is placed only by a zone label, which the kubelet does not enforce.
	HasAffinity bool
	// Cloud is "aws" or "gce" for an in-tree disk of that cloud.
	Cloud string
	// ServedBy is the CSI driver, to which an in-tree volume may have been migrated.
	ServedBy string
	// RBDImage is POOL/IMAGE or POOL/NAMESPACE/IMAGE. RBDNBD says that rbd-nbd maps it, and not the kernel.
	RBDImage string
	RBDNBD   bool

	// Attacher is the CSI driver that attaches the volume, if one does. NoAttach says that it is known to have no attach step.
	Attacher       string
	NoAttach       bool
	Attachments    []VolumeAttachment
	AllAttachments bool
	// InUseOn and AttachedTo name the nodes whose status has the volume in volumesInUse and in volumesAttached.
	InUseOn, AttachedTo []string
	// Holds has an entry for each node whose agent was asked whether it still has the volume.
	Holds map[string]HoldAnswer
}

// AttachmentTo is nil if the volume has no VolumeAttachment to the node.
func (v *ClusterVolume) AttachmentTo(node string) *VolumeAttachment {
	if i := slices.IndexFunc(v.Attachments, func(a VolumeAttachment) bool { return a.Node == node }); i >= 0 {
		return &v.Attachments[i]
	}
	return nil
}

// Nodes names, in order, the nodes to which the volume is attached, or is being attached or detached.
func (v *ClusterVolume) Nodes() []string {
	nodes := slices.Clone(v.AttachedTo)
	for _, attachment := range v.Attachments {
		nodes = append(nodes, attachment.Node)
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// ConflictWith is zero if the volume's placement is not known to rule the node out.
func (v *ClusterVolume) ConflictWith(node string) AffinityConflict {
	conflict := v.Conflicts[node]
	if conflict.Label != "" && v.Class != nil && v.Class.Immediate {
		conflict.ImmediateClass = v.Class.Name
	}
	return conflict
}

// IsZoneLabel knows both Kubernetes' labels and the drivers' own.
func IsZoneLabel(key string) bool { return strings.HasSuffix(key, "/zone") }

// IsReleased reports whether the volume has outlived its claim.
func (v *ClusterVolume) IsReleased() bool { return v.Phase == "Released" || v.Phase == "Failed" }

// Claim is a PersistentVolumeClaim.
type Claim struct {
	Namespace, Name string
	Presence        Presence
	Phase           string
	// Deleted is zero unless the claim is being deleted.
	Deleted time.Time
	// NodeSelected says that the scheduler has chosen the node for which the volume is to be made.
	NodeSelected bool
	Resize       Resize
	Created      time.Time
	Finalizers   []string
	// Provisioning is zero for a claim that is bound.
	Provisioning Provisioning
}

// Provisioning is what a claim's annotations and Events show of the making of its volume.
type Provisioning struct {
	// Provisioner is the one that Kubernetes has asked for the volume, if it has.
	Provisioner string
	// EventsRead says that the rest is known.
	EventsRead bool
	// Begun says that a provisioner has taken the claim on.
	Begun bool
	// Error is the latest failure to make a volume, and Mismatch the latest to bind the one that the claim names. Both are fit to quote.
	Error, Mismatch string
}

// IsUsable reports whether the claim is known to be bound, and is not being deleted.
func (c Claim) IsUsable() bool { return c.Phase == "Bound" && c.Deleted.IsZero() }

// StorageClass has the fields that decide where a class puts its volumes.
type StorageClass struct {
	Name, Provisioner string
	Parameters        map[string]string
	// Immediate says that it makes a volume before the pod is scheduled.
	Immediate bool
	// Confined says that its allowedTopologies name zones.
	Confined bool
}

// VolumeAttachment is the object of that kind.
type VolumeAttachment struct {
	Attachment
	// Volume is the PersistentVolume's name, or InlineVolume.
	Volume, Driver, Node string
	Created              time.Time
	Finalizers           []string
}

// InlineVolume stands for the name of a volume that a pod's own spec defines.
const InlineVolume = "(inline)"

// Progress is the state of the attachment in a word or two.
func (a VolumeAttachment) Progress() string {
	return map[AttachState]string{
		AttachUntouched: "untouched", AttachInProgress: "attaching", AttachFailed: "attach failed", Attached: "attached", Detaching: "detaching",
	}[a.State]
}

// HoldVerdict says whether a node still has a volume.
type HoldVerdict string

// The verdicts. Only Released makes a detach safe.
const (
	InUse          HoldVerdict = "in use"
	Released       HoldVerdict = "released"
	VerdictUnknown HoldVerdict = "unknown"
)

// HoldAnswer is what an agent said, between Asked and Answered, of its node's use of a volume.
type HoldAnswer struct {
	Asked, Answered time.Time
	// Given is false if there was no answer, and Silence then says why.
	Given   bool
	Silence string
	// The rest is as the agent gave it.
	Node, Volume     string
	Time             time.Time
	Verdict          HoldVerdict
	Devices, Because []string
}

// Attacher is what can be found of one CSI driver's external-attacher.
type Attacher struct {
	Driver string
	Lease  AttacherLease
	// AllPods says that Pods is complete.
	Pods    []AttacherPod
	AllPods bool
	// NoBudget says that its replicas are known to have no PodDisruptionBudget.
	NoBudget bool
	// WorkloadKind, in lower case, and WorkloadName name what runs the replicas. They are empty for bare pods.
	WorkloadKind, WorkloadName string
	// Selector is a label selector for the replicas and no other pod. It is empty if their labels allow none.
	Selector string
}

// AttacherLease is an attacher's leader lease, as it was at Read.
type AttacherLease struct {
	Presence                Presence
	Namespace, Name, Holder string
	Read, Renewed           time.Time
	Duration                time.Duration
}

// AttacherPod is a pod that has an attacher.
type AttacherPod struct {
	PodRef
	Node, State, Container string
	// Pending is the phase. Running is about the attacher's container.
	Pending, Running bool
	// Replica is false for a pod that has been replaced, or is about to be.
	Replica bool
}
