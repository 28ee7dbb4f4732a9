package diagnose

import "slices"

// The reasons why a claim's volume does not reach the node.
const (
	VolumeClaimNotReady        Reason = "VolumeClaimNotReady"
	VolumeNodeAffinityConflict Reason = "VolumeNodeAffinityConflict"
	VolumeDetachStuck          Reason = "VolumeDetachStuck"
	VolumeAttachedElsewhere    Reason = "VolumeAttachedElsewhere"
	VolumeNotAttached          Reason = "VolumeNotAttached"
)

// The steps that a command which knows the real names spells out.
const (
	StepAttacher   = "Check that the driver's external-attacher runs and holds its leader lease, and read its log. With one replica, an eviction stops every attach and detach."
	StepFindHolder = "Find the other node with `kubectl sleuth volume PV` or `kubectl get volumeattachments`. If it is alive, read its conditions: an unmount may be stuck there."
	StepFence      = "If that node is dead, confirm that it is powered off. Only then taint it `node.kubernetes.io/out-of-service`, which detaches every volume there. Before Kubernetes 1.26, delete its Node instead: the detach then takes six minutes more."
	StepZone       = "Run the pod on a node in the volume's zone, adding one if there is none. Or snapshot the volume, and restore it in this zone."
	StepBinding    = "For new volumes, use a StorageClass with `volumeBindingMode: WaitForFirstConsumer`."
)

const (
	riskFinalizer = "Removing a VolumeAttachment's finalizer detaches nothing. Kubernetes then believes the volume free, and can give it two writers."
	riskClaim     = "Deleting the claim destroys the data, if the reclaim policy is Delete."
)

var (
	apiReasons = slices.Concat(cutOffReasons, []Reason{NodeAuthorizerLag})
	// apiAndRBDReasons adds those of an image that cannot be mapped, or does not answer.
	apiAndRBDReasons = slices.Concat(apiReasons, []Reason{RBDClientBlocklisted, CephUnreachable, RBDIOStalled, RBDImageInUse, RBDMapFailed})
	attachNeeds      = []need{needPods, needMounts, needStorage}
)

// These are in the order of a volume's stages.
var attachEntries = []Entry{
	{
		Reason:       VolumeClaimNotReady,
		Owner:        OwnerWorkload,
		EventAfter:   eventDelay,
		HiddenBy:     apiReasons,
		Meaning:      "A pod on this node names a claim that does not exist, is not bound, or is being deleted.",
		ClearedBy:    "The claim is bound, or the pod is deleted.",
		SafeSteps:    []string{"Run `kubectl describe pvc`."},
		FurtherSteps: []string{"A claim with `WaitForFirstConsumer` never binds for a pod that sets `nodeName`, as that skips the scheduler."},
		RiskySteps:   []string{"Removing the finalizer of a claim that is being deleted can destroy data that a pod still uses."},
		needs:        logNeeds,
		rule:         blockedPods(volumeClaimNotReady),
	},
	{
		Reason:    VolumeNodeAffinityConflict,
		Owner:     OwnerStorage,
		HiddenBy:  apiReasons,
		Meaning:   "A pod is on a node that its volume's node affinity rules out, most often in another zone.",
		ClearedBy: "The pod is deleted, or the node's labels change.",
		SafeSteps: []string{
			StepZone,
			StepBinding,
		},
		RiskySteps: []string{riskClaim, "Changing the node's zone label moves nothing, and misleads the scheduler about every other volume."},
		needs:      attachNeeds,
		rule:       blockedPods(volumeNodeAffinityConflict),
	},
	{
		Reason:         VolumeDetachStuck,
		Condition:      VolumeAttachProblem,
		Owner:          OwnerStorage,
		EventAfter:     eventDelay,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		HiddenBy:       apiAndRBDReasons,
		Meaning:        "A pod has come back to this node, and its volume's earlier VolumeAttachment is being deleted but does not go.",
		ClearedBy:      "The detach finishes, or the pod is deleted.",
		SafeSteps:      []string{StepAttacher},
		FurtherSteps:   []string{"If there is a detach error, look at the volume in the storage system."},
		RiskySteps:     []string{riskFinalizer},
		needs:          attachNeeds,
		rule:           blockedPods(volumeDetachStuck),
	},
	{
		Reason:         VolumeAttachedElsewhere,
		Condition:      VolumeAttachProblem,
		Owner:          OwnerStorage,
		EventAfter:     eventDelay,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		HiddenBy:       apiAndRBDReasons,
		Meaning: "A pod's volume is attached to another node that does not let go of it: that node is NotReady or deleted, its pod is stuck Terminating, or the detach does not finish. " +
			"If that node is Ready and a pod there is running or within its grace period, that is the workload's doing: there is an Event on the pod, and no condition.",
		ClearedBy:  "The volume is attached here, or the pod is deleted.",
		SafeSteps:  []string{StepFindHolder, StepAttacher},
		RiskySteps: []string{"NotReady does not mean dead. Forcing a detach from a node that still writes corrupts the volume.", StepFence, riskFinalizer},
		needs:      attachNeeds,
		rule:       blockedPods(volumeAttachedElsewhere),
	},
	{
		Reason:         VolumeNotAttached,
		Condition:      VolumeAttachProblem,
		Owner:          OwnerStorage,
		EventAfter:     eventDelay,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		HiddenBy:       slices.Concat(apiAndRBDReasons, []Reason{VolumeAttachedElsewhere}),
		Meaning: "A pod's CSI volume is not attached: it has no VolumeAttachment, no attacher has touched it, or the attach fails. " +
			"An attach that an attacher is working on is no finding for 2 minutes. This node is not at fault.",
		ClearedBy:  "The volume is attached, or the pod is deleted.",
		SafeSteps:  []string{StepAttacher, "If this node has no VolumeAttachment, look for one on another node that is being deleted. If there is none, check kube-controller-manager."},
		RiskySteps: []string{"Rebooting or draining this node does not help, and gives the attacher more to do.", riskClaim},
		needs:      attachNeeds,
		rule:       blockedPods(volumeNotAttached),
	},
}
