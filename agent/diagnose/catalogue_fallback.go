package diagnose

// The reasons for a pod that waits for a volume, when no other explains why.
const (
	VolumeMountFailed  Reason = "VolumeMountFailed"
	VolumeMountTimeout Reason = "VolumeMountTimeout"
)

var fallbackEntries = []Entry{
	{
		Reason:         VolumeMountFailed,
		Condition:      VolumeMountProblem,
		Owner:          OwnerStorage,
		EventAfter:     eventDelay,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		Fallback:       true,
		Meaning: "A pod waits because the kubelet fails to mount a volume, with an error that no other reason explains. " +
			"An inline volume is the workload's, and so is a claim that two of its volumes name: those give an Event on the pod, and no condition.",
		ClearedBy: "The volume is mounted, or the pod is deleted.",
		SafeSteps: []string{
			"Read the quoted error. For a CSI volume, read the log of the driver's pod on this node.",
			"After mending the cause, wait: the kubelet retries within 2 minutes.",
		},
		RiskySteps: []string{
			"Deleting the claim can destroy the data, if its reclaim policy is Delete.",
			"Removing directories under the kubelet's root deletes the data of whatever is mounted there.",
		},
		needs: logNeeds,
		rule:  blockedPods(volumeMountFailed),
	},
	{
		Reason:         VolumeMountTimeout,
		Condition:      VolumeMountProblem,
		Owner:          OwnerStorage,
		EventAfter:     conditionDelay,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		Fallback:       true,
		Meaning: "The kubelet has timed out waiting for a pod's volumes, and has logged no error that says why. " +
			"Most often a mount call hangs, or an in-tree volume that is not migrated to CSI is not attached. If only inline volumes are missing, there is just an Event on the pod.",
		ClearedBy: "The volumes are mounted, or the pod is deleted.",
		SafeSteps: []string{
			"Run `kubectl get volumeattachments`, and see whether the volume is attached to this node, or still to another.",
			"On the node, look for a `mount` process in state D.",
		},
		FurtherSteps: []string{"For a CSI volume, make sure that its driver's pods are running."},
		RiskySteps: []string{
			"Deleting a VolumeAttachment, or its finalizer, can give the volume two writers.",
		},
		needs: logNeeds,
		rule:  blockedPods(volumeMountTimeout),
	},
}
