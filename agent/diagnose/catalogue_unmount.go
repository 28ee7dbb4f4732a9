package diagnose

// The reasons about what pods leave behind.
const (
	VolumeUnmountStuck Reason = "VolumeUnmountStuck"
	OrphanedPodVolume  Reason = "OrphanedPodVolume"
)

var unmountEntries = []Entry{
	{
		Reason:         VolumeUnmountStuck,
		Condition:      VolumeMountProblem,
		Owner:          OwnerNode,
		EventAfter:     eventDelay,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		HiddenBy:       []Reason{ContainerRuntimeUnavailable, PLEGUnhealthy, CephUnreachable, RBDIOStalled, MountHung, MountMissing, VolumeMetadataCorrupt},
		Meaning: "A pod has stopped or is gone, and its volume stays mounted, staged or mapped. The pod stays Terminating, or the volume " +
			"cannot move to another node. The message names who holds it. An inline volume gives an Event on the pod, and no condition.",
		ClearedBy: "The kubelet has taken the volume down, or a pod uses it again.",
		SafeSteps: []string{
			"Stop the process that is named, or make it let go. Then wait: the kubelet retries within 2 minutes.",
			"If the holder is a pod that mounts the kubelet's directory or `/`, give that mount `mountPropagation: HostToContainer`.",
			"If nothing holds it, check that its storage answers, and read the log of the driver's pod on this node.",
		},
		RiskySteps: []string{
			"`umount --lazy` hides the mount while its holder can still write, so the volume may get two writers.",
			"Deleting the pod by force unmounts nothing, and lets its successor start while this node still has the volume.",
			"Removing directories under the kubelet's root deletes the data of whatever is mounted there.",
		},
		needs: logNeeds,
		rule:  volumeUnmountStuck,
	},
	{
		Reason:     OrphanedPodVolume,
		Owner:      OwnerNode,
		EventAfter: eventDelay,
		Meaning: "The kubelet cannot remove the directory of a pod that is gone, because files are left where a volume was mounted. " +
			"It blocks no pod, but the kubelet logs it every 2 seconds, and names only one such pod at a time.",
		ClearedBy: "The kubelet stops logging it.",
		SafeSteps: []string{
			"Run `findmnt | grep UID` on the node, and go on only if nothing is mounted there.",
		},
		FurtherSteps: []string{
			"Look at what is left in `pods/UID/volumes` under the kubelet's root. A lone `vol_data.json` can go. Move anything else away: a pod may have written it while its volume was not mounted.",
			stepRemoveVolumeDir,
		},
		RiskySteps: []string{
			"`rm -r` on the pod's directory deletes the data of any volume that is still mounted in it.",
		},
		needs: logNeeds,
		rule:  orphanedPodVolume,
	},
}
