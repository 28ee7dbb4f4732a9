package diagnose

// The reasons about volumes that are mounted.
const (
	FilesystemCorrupt  Reason = "FilesystemCorrupt"
	FilesystemReadOnly Reason = "FilesystemReadOnly"
	MountStale         Reason = "MountStale"
	MountHung          Reason = "MountHung"
	VolumeIOError      Reason = "VolumeIOError"
	MountMissing       Reason = "MountMissing"
)

var healthEntries = []Entry{
	{
		Reason:    FilesystemCorrupt,
		Condition: VolumeHealthProblem,
		Owner:     OwnerStorage,
		HiddenBy:  []Reason{RBDClientBlocklisted},
		Meaning: "A pod waits for a volume whose filesystem needs repair before it mounts: fsck gave up, or the mount failed and the kernel found damage on that device. " +
			"Or the kernel has shut down a mounted filesystem, as xfs does after an error, and all reads and writes fail.",
		ClearedBy: "The volume is mounted afresh, or nothing is left of it on the node and no pod waits for it.",
		SafeSteps: []string{
			"Run `journalctl -k | grep DEVICE` on the node. If I/O errors came first, mend the disk or the storage path.",
			"Snapshot the volume. If it was shut down, stop every pod that uses it and start them again: a fresh mount replays the log.",
			"If it does not mount, check a copy with `e2fsck -n`, `xfs_repair -n` or `btrfs check`. Moving the pod to another node does not help.",
		},
		RiskySteps: []string{
			"`fsck -y`, `xfs_repair -L` and `btrfs check --repair` can discard data, and destroy a filesystem that is mounted anywhere.",
			"Deleting the claim can destroy the data, if its reclaim policy is Delete.",
		},
		needs: []need{needPods, needMounts, needVolumeHealth},
		rule:  filesystemCorrupt,
	},
	{
		Reason:    FilesystemReadOnly,
		Condition: VolumeHealthProblem,
		Owner:     OwnerStorage,
		HiddenBy:  []Reason{RBDClientBlocklisted},
		Meaning: "The kernel has stopped all writes to a pod's volume after an error. The mount table may still say `rw`. " +
			"A volume that is meant to be read-only is healthy.",
		ClearedBy: "The filesystem has been unmounted everywhere on the node.",
		SafeSteps: []string{
			"Run `journalctl -k | grep DEVICE` on the node, and mend the disk or the storage path that the first error points to.",
			"Snapshot the volume. Then stop every pod that uses it, so that it is unmounted, and start them again. Restarting a container does not remount it.",
		},
		RiskySteps: []string{
			"`mount -o remount,rw` writes to a filesystem that is known to be damaged.",
			"`fsck -y` can discard data, and destroys a filesystem that is still mounted.",
		},
		needs: []need{needPods, needMounts},
		rule:  filesystemReadOnly,
	},
	{
		Reason:    MountStale,
		Condition: VolumeHealthProblem,
		Owner:     OwnerStorage,
		Meaning: "A pod's network or FUSE volume is still mounted, but calls on it fail with `stale file handle` or `transport endpoint is not connected`. " +
			"The server no longer has the directory, or the FUSE daemon has ended.",
		ClearedBy: "A call on the mount succeeds, or it has been unmounted and its pods have stopped.",
		SafeSteps: []string{
			"For NFS, check that the server still exports the path. For FUSE, find why the daemon ended: most often the CSI driver's pod restarted.",
			"Delete every pod on this node that uses the volume, so that it is mounted afresh. Restarting a container does not remount it.",
		},
		RiskySteps: []string{
			"`umount -l` leaves the containers with the dead mount, and one that restarts then writes to the node's own disk.",
		},
		needs: []need{needPods, needMounts, needMountCalls},
		rule:  mountStale,
	},
	{
		Reason:         MountHung,
		Condition:      VolumeHealthProblem,
		Owner:          OwnerStorage,
		EventAfter:     hungAfter,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		Meaning: "A call on a pod's network or FUSE volume gets no answer, or its block device has requests in flight and completes none. " +
			"A volume that is slow but makes progress is healthy, and a wait that may be for a lock or a long transfer gives only Events. A Ceph rbd device gives RBDIOStalled instead.",
		ClearedBy: "A call is answered, a request completes, or nothing is left of the volume on the node. " +
			"Where the agent makes no call of its own, also 150 s in which no process waits for it and no connection to its server goes unanswered.",
		SafeSteps: []string{
			"Check the file server, the FUSE daemon or the disk that the message names, and this node's network to it.",
			"Leave the pods alone: I/O resumes by itself when the storage answers.",
		},
		FurtherSteps: []string{"On the node, `df` and `ls` on the mount will hang too."},
		RiskySteps: []string{
			"`umount -f`, restarting the FUSE daemon or a reboot loses the writes that are in flight or cached.",
			"Force-deleting the pod can give the volume a second writer on another node.",
		},
		needs: []need{needPods, needMounts, needVolumeHealth},
		rule:  mountHung,
	},
	{
		Reason:         VolumeIOError,
		Condition:      VolumeHealthProblem,
		Owner:          OwnerStorage,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		HiddenBy:       []Reason{RBDClientBlocklisted, FilesystemCorrupt, FilesystemReadOnly},
		Meaning: "The kernel logs failed reads or writes on the block device of a pod's volume. " +
			"An error from before the device's name passed to this volume does not count, nor does a refused discard.",
		ClearedBy: "The device serves a request and the kernel logs no error on it for 12 s, or nothing is left of the volume on the node.",
		SafeSteps: []string{
			"Run `journalctl -k | grep DEVICE` on the node, and check the disk, its path, and the free space of a thin pool behind it.",
			"Snapshot the volume while it can be read.",
		},
		FurtherSteps: []string{"A write that failed may be lost, so have the application check its data."},
		RiskySteps: []string{
			"`fsck` on a device that still fails requests can discard sound data.",
		},
		needs: []need{needPods, needMounts, needVolumeHealth},
		rule:  volumeIOError,
	},
	{
		Reason:         MountMissing,
		Condition:      VolumeHealthProblem,
		Owner:          OwnerNode,
		EventAfter:     missingAfter,
		ConditionAfter: conditionDelay,
		AfterBoot:      bootDelay,
		Meaning: "A volume of a pod that has started is no longer mounted on the node, and the kubelet has not noticed. " +
			"A running container may still have it, but one that starts now gets a bare directory on the node's own disk.",
		ClearedBy: "The volume is mounted again, or the pod is deleted.",
		SafeSteps: []string{
			"Find what unmounted it: a cleanup script, a CSI driver's restart, or systemd after its device went away.",
			"Save anything that was written to the bare directory. Then delete the pod, so that the volume is mounted afresh.",
		},
		RiskySteps: []string{
			"Restarting only the container starts it on an empty directory, where a database may initialise itself anew.",
		},
		needs: []need{needPods, needMounts, needVolumeHealth},
		rule:  mountMissing,
	},
}
