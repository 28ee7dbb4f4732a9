package diagnose

// The reasons about volumes that are mounted.
const (
	FilesystemReadOnly Reason = "FilesystemReadOnly"
)

var healthEntries = []Entry{
	{
		Reason:    FilesystemReadOnly,
		Condition: VolumeHealthProblem,
		Owner:     OwnerStorage,
		Meaning: "The kernel has stopped all writes to a pod's volume after an error. The mount table may still say `rw`. " +
			"A volume that is meant to be read-only is healthy.",
		ClearedBy: "No pod has the filesystem mounted, or it has been mounted afresh.",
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
}
