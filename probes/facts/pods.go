package facts

import (
	"cmp"
	"net/netip"
	"time"
)

// Pods are the pods that the API binds to this node.
type Pods struct {
	// Items is sorted by namespace and name.
	Items []Pod
	// Awaited has the UIDs of the pods that the kubelet has just taken on, and that the watch has yet to show.
	Awaited []string
}

// ByDirUID indexes Items.
func (p Pods) ByDirUID() map[string]*Pod {
	index := make(map[string]*Pod, len(p.Items))
	for i := range p.Items {
		index[p.Items[i].DirUID] = &p.Items[i]
	}
	return index
}

// PodRef names a pod. A reference taken from a log line may lack either the
// UID, or the namespace and name.
type PodRef struct {
	Namespace, Name, UID string
}

// String gives NAMESPACE/NAME or, for a partial reference, the name or the UID.
func (r PodRef) String() string {
	if r.Namespace == "" {
		return cmp.Or(r.Name, r.UID)
	}
	return r.Namespace + "/" + r.Name
}

// Compare orders pods by namespace and name.
func (r PodRef) Compare(other PodRef) int {
	return cmp.Or(cmp.Compare(r.Namespace, other.Namespace), cmp.Compare(r.Name, other.Name))
}

// Matches reports whether the partial reference r can mean pod.
func (r PodRef) Matches(pod PodRef) bool {
	if r.UID != "" {
		return r.UID == pod.UID
	}
	return r.Namespace == pod.Namespace && r.Name == pod.Name
}

// Pod is the part of a pod's spec and status that the rules need.
type Pod struct {
	PodRef
	// Mirror marks the API's copy of a static pod.
	Mirror bool
	// DirUID names the pod's directories on the node. It differs from UID for a mirror pod.
	DirUID string
	// Admitted is when the kubelet took the pod on, or else when it was created.
	Admitted time.Time
	State    PodState
	// DeleteBy is the end of the grace period of a pod that is being deleted.
	DeleteBy time.Time
	// Stopped says that the status has a container that has ended, and none that runs.
	Stopped    bool
	Scheduling Scheduling
	Deletion   Deletion
	// Next is the first container that neither runs nor has finished its work. It is zero if there is none.
	Next Container
	// Later are the app containers that wait for Next, if that is one too.
	Later   []Container
	Unready Unready
	Failure Failure
	Volumes []Volume
	// Needs lists the objects that the pod reads for its environment and its images.
	Needs []Object
	// Controller is the KIND/NAME of the workload that made the pod. It is empty for a bare or static pod.
	Controller  string
	HostNetwork bool
	// SharesProcesses says that the pod's containers can signal its sandbox.
	SharesProcesses bool
	// RuntimeClass is empty for the node's default runtime.
	RuntimeClass string
	Sandbox      SandboxSpec
	// Addresses are those in the status, which has none until the attempt that made the sandbox has ended.
	Addresses []netip.Addr
	// SandboxReady is when the status first showed the present sandbox. It is zero while there is none, and before Kubernetes 1.29.
	SandboxReady time.Time
	// Stops has each container's last finished run, if that began in this boot. Init containers are left out.
	Stops []Stop
}

// Scheduling is zero for a pod that has a node.
type Scheduling struct {
	Pending bool
	Gates   []string
	// Refusal is the scheduler's message, fit to quote.
	Refusal string
}

// Deletion is zero for a pod that is not being deleted.
type Deletion struct {
	// Asked is when the grace period began, and Stopped when the last container ended.
	Asked, Stopped time.Time
	// Released says that the grace period has been set to 0, as the kubelet does when it has finished with the pod.
	Released   bool
	Finalizers []string
	PreStop    []Hook
}

// Stop is a run of a container that has ended. Its times are cut to the second.
type Stop struct {
	Container         string
	Started, Finished time.Time
	ExitCode          int
	OutOfMemory       bool
	// Earlier counts the runs before this one, in any boot.
	Earlier int
	// Resumed is when the next run began. It is zero unless that one is running.
	Resumed time.Time
}

// PodState is how far a pod has come, according to its status.
type PodState int

// The states of a pod.
const (
	// PodCreating has no container yet, and no error from making one.
	PodCreating PodState = iota
	// PodConfiguring has its volumes, but lacks an image or a container's configuration.
	PodConfiguring
	// PodStarted has run a container.
	PodStarted
	// PodLeaving is being deleted.
	PodLeaving
	// PodFinished has succeeded or failed.
	PodFinished
)

// Volume is one entry in a pod's spec.volumes.
type Volume struct {
	Name string
	// Claim names the PersistentVolumeClaim. It is empty for an inline volume.
	Claim string
	// Driver is the CSI driver of an inline volume.
	Driver string
	// HostPath is the path of a hostPath volume, as the spec has it.
	HostPath string
	// Source is set for an inline volume on a share or a SAN.
	Source *VolumeSource `json:",omitempty"`
	// Unused says that no container mounts it or has it as a device, so the kubelet does not set it up.
	Unused bool
	// Needs lists the objects that the kubelet must read to set the volume up.
	Needs []Object
}

// Object names an API object. Namespace is empty at the cluster scope.
type Object struct {
	Resource        Resource
	Namespace, Name string
}

// Resource is an API resource, as it is spelled in a URL.
type Resource string

// The resources that a kubelet reads on behalf of a pod.
const (
	Nodes             Resource = "nodes"
	Secrets           Resource = "secrets"
	ConfigMaps        Resource = "configmaps"
	Claims            Resource = "persistentvolumeclaims"
	PersistentVolumes Resource = "persistentvolumes"
	ServiceAccounts   Resource = "serviceaccounts"
	VolumeAttachments Resource = "volumeattachments"
)
