package diagnose

import "slices"

// The reasons why the kubelet cannot set up or find a volume on the node.
const (
	CSIDriverUnavailable    Reason = "CSIDriverUnavailable"
	CSIOperationStuck       Reason = "CSIOperationStuck"
	VolumeMetadataCorrupt   Reason = "VolumeMetadataCorrupt"
	VolumeSourceMissing     Reason = "VolumeSourceMissing"
	VolumeSourceSyncTimeout Reason = "VolumeSourceSyncTimeout"
	VolumeOwnershipSlow     Reason = "VolumeOwnershipSlow"
)

const riskDriverRestart = "Restarting the driver's pod breaks every FUSE and rbd-nbd volume that it serves on this node."

var mountEntries = []Entry{
	{
		Reason:         CSIDriverUnavailable,
		Condition:      VolumeMountProblem,
		Owner:          OwnerNode,
		EventAfter:     eventDelay,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		HiddenBy:       slices.Concat(apiAndRBDReasons, []Reason{ContainerRuntimeUnavailable, PLEGUnhealthy, NetworkPluginNotReady}),
		Meaning: "A pod waits for a volume whose CSI driver is not registered with the kubelet, or does not answer on its socket. " +
			"The pods whose inline volumes need that driver share one finding, which gives Events on them and no condition.",
		ClearedBy: "The kubelet's next try reaches the driver, or the pod is deleted.",
		SafeSteps: []string{
			"Check that the driver's DaemonSet has a running pod on this node, and read the logs of its driver and registrar containers.",
			"Check that its host paths are under the kubelet's root directory, which is not `/var/lib/kubelet` everywhere.",
		},
		RiskySteps: []string{riskDriverRestart},
		needs:      logNeeds,
		rule:       blockedPods(csiDriverUnavailable),
	},
	{
		Reason:         CSIOperationStuck,
		Condition:      VolumeMountProblem,
		Owner:          OwnerStorage,
		EventAfter:     eventDelay,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		Fallback:       true,
		Meaning: "A call to a CSI driver has run past the kubelet's 2-minute limit. The `operation already exists` errors that follow are its retries, " +
			"and are folded under the first error.",
		ClearedBy: "The volume is mounted, the call ends in another error, or the pod is deleted.",
		SafeSteps: []string{
			"Read the driver's log on this node from the first call onwards, and look for a process in its pod that hangs.",
		},
		FurtherSteps: []string{"Check this node's network to the storage system."},
		RiskySteps:   []string{riskDriverRestart, "Killing a mkfs or fsck that is only slow damages the volume."},
		needs:        logNeeds,
		rule:         blockedPods(csiOperationStuck),
	},
	{
		Reason:         VolumeMetadataCorrupt,
		Condition:      VolumeMountProblem,
		Owner:          OwnerNode,
		EventAfter:     eventDelay,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		Meaning: "A CSI volume of a pod that is leaving is still mounted, and the `vol_data.json` beside it is missing, empty or not valid. " +
			"Without it the kubelet cannot tell which driver to call.",
		ClearedBy: "The file is written again, or the volume is unmounted.",
		SafeSteps: []string{
			"Write the file again with `driverName`, `volumeHandle` and `specVolID` (the PersistentVolume's name). The kubelet retries at once.",
		},
		FurtherSteps: []string{"Check whether the kubelet's disk has been full."},
		RiskySteps:   []string{"Removing the pod's directory deletes the data of the volume that is mounted in it."},
		needs:        []need{needPods, needMounts},
		rule:         volumeMetadataCorrupt,
	},
	{
		Reason:     VolumeSourceMissing,
		Owner:      OwnerWorkload,
		EventAfter: eventDelay,
		HiddenBy:   apiReasons,
		Meaning:    "A pod's volume names a Secret, a ConfigMap or a key in one that does not exist.",
		ClearedBy:  "The volume is set up, or the pod is deleted.",
		SafeSteps:  []string{"Create it in the pod's namespace. Or mend the name, or mark the source `optional`, in the pod's template, and replace the pod."},
		needs:      logNeeds,
		rule:       blockedPods(volumeSourceMissing),
	},
	{
		Reason:         VolumeSourceSyncTimeout,
		Condition:      VolumeMountProblem,
		Owner:          OwnerControlPlane,
		EventAfter:     eventDelay,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		HiddenBy:       apiReasons,
		Meaning:        "A pod waits because the kubelet's watch on a Secret or ConfigMap does not sync, again and again, and neither lag nor an outage explains it.",
		ClearedBy:      "The volume is set up, or the pod is deleted.",
		SafeSteps:      []string{"Read that object's reflector error in the kubelet's log. If there is none, the apiserver or a proxy before it is slow, or is throttling."},
		RiskySteps:     []string{"Restarting the kubelet opens all of its watches again at once, which adds to the load."},
		needs:          logNeeds,
		rule:           blockedPods(volumeSourceSyncTimeout),
	},
	{
		Reason:     VolumeOwnershipSlow,
		Owner:      OwnerWorkload,
		HiddenBy:   apiReasons,
		Meaning:    "A pod's volume is mounted, and the kubelet has spent over 30 s giving its files to the pod's `fsGroup`. 1.17's warning on every mount is not enough.",
		ClearedBy:  "The pod gets its sandbox, or is deleted.",
		SafeSteps:  []string{"Wait for the kubelet to finish.", stepChangePolicy},
		RiskySteps: []string{"Deleting the pod, or restarting the kubelet, starts the work over."},
		needs:      logNeeds,
		rule:       blockedPods(volumeOwnershipSlow),
	},
}
