package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/substr"
)

var volumeIOError = rule.Entry{
	Reason:         "VolumeIOError",
	Condition:      rule.VolumeHealthProblem,
	Owner:          rule.OwnerStorage,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         rule.UsingVolumes, Independent: true,
	Breaks: rule.PartDevice,
	Meaning: "The kernel logs failed reads or writes on the block device of a pod's volume, or has given up on its iSCSI session or its last path. " +
		"An error from before the device's name passed to this volume does not count, nor does a refused discard. " +
		"An error on a whole disk is tied to a partition only if the filesystem logs one too. Only the first device of a btrfs filesystem is watched.",
	ClearedBy: "The device serves a request and the kernel logs no error on it for 12 s, or nothing is left of the volume on the node.",
	Steps: []rule.Step{
		{
			ID:      "read-kernel-log",
			Text:    "Check the disk, its path, and the free space of a thin pool behind it. The kernel's log on the node has the errors",
			Command: "journalctl -k | grep DEVICE",
		},
		{ID: "snapshot", Text: "Snapshot the volume while it can be read."},
		{ID: "check-data", AfterNext: true, Text: "A write that failed may be lost, so have the application check its data."},
		{ID: "repair", Risk: rule.RiskDataLoss, Text: "`fsck` on a device that still fails requests can discard sound data."},
	},
	Needs: []rule.Need{rule.NeedPodNames, rule.NeedMounts, rule.NeedVolumeHealth},
	Rule:  findVolumeIOError,
	Saved: rule.Saved{
		Kernel:  []facts.KernelKind{facts.IOFailed, facts.SessionLost, facts.PathDropped},
		Matches: isFailedCall,
		Summary: "reads or writes fail",
		Read:    readIOError,
		Confirm: confirmPathErrors,
	},
}

// findVolumeIOError ends a finding once the device has served a request and the log is quiet, since the kernel logs no recovery.
func findVolumeIOError(v *rule.View) []rule.Finding {
	var faults []fault
	for _, disk := range v.VolumeHealth.Disks {
		if lost := (cutOff{disk}); !disk.CutOffSince.IsZero() && lost.failsIO() {
			a := lost.fault(v, "fails all reads and writes", "fail all reads and writes")
			a.then = "Once it is back, stop every pod that uses the volume, so that it is mounted afresh."
			faults = append(faults, a)
			continue
		}
		run := disk.Kernel.IOErrors
		quiet := v.Now.Sub(run.Last) > facts.IOErrorQuiet
		if run.Last.IsZero() || (quiet && !disk.HasUnendedIOErrors() && v.Health[facts.KernelLogProbe].Working) {
			continue
		}
		faults = append(faults, fault{
			subject: disk.Name, since: run.First.Time, where: "/dev/" + disk.Name, evidence: run.First.Text, dormant: quiet,
			// Errors that ended before a pod arrived did not harm it, and may be about another volume.
			uses: slices.DeleteFunc(v.MountsOf(disk.Device, ""), func(use rule.VolumeUse) bool { return run.Last.Before(use.Pod.Admitted) }),
			next: "read the errors (" + kernelLog(disk.Name) + "), and check the disk or this node's path to it.", command: kernelLog(disk.Name),
			then: "Snapshot the volume while it can be read.",
		})
	}
	return findingsOf(v, faults, 0, "has I/O errors: the device fails requests", "have I/O errors: the device fails requests")
}

// isFailedCall is true of EIO from mkfs, or from a call of the kubelet's or a driver's on a mounted volume. A mount helper gives EIO for other causes too.
func isFailedCall(run facts.Run) bool {
	s := run.Signal
	if s.Kind != facts.MountFailed && s.Kind != facts.UnmountFailed {
		return false
	}
	if call, _, failed := strings.Cut(s.Error, ": input/output error"); failed {
		return substr.ContainsAny(call[strings.LastIndexByte(call, ' ')+1:], "/volumes/", "/volume-subpaths/", "/globalmount", "/mounts/")
	}
	return substr.ContainsAny(s.Error, "format of disk ", "mke2fs", "mkfs.") && substr.ContainsAny(s.Error, "Input/output error", "I/O error")
}

func readIOError(e *rule.LoggedError) {
	switch e.Kernel.Kind {
	case facts.SessionLost:
		e.Target, e.Note = "", "The kernel has given up on iSCSI "+e.Kernel.Subject+"."
		e.Next = "check the iSCSI portal, and this node's network to it (iscsiadm -m session -P 1)."
	case facts.PathDropped:
		e.Weak, e.Routine = true, true
	}
}

// confirmPathErrors passes over the errors of one path, since a multipath map retries them on another. Those of the map itself still count.
func confirmPathErrors(_ facts.SavedLog, own, _ []*rule.LoggedError) {
	dropped := map[string]*rule.Timeline{"": {}}
	for _, e := range own {
		if e.Kernel.Kind == facts.PathDropped {
			disk := scsiDiskName(e.Kernel.Subject)
			dropped[disk] = cmp.Or(dropped[disk], new(rule.Timeline))
			dropped[disk].Add(&rule.LoggedError{Run: e.Run})
			dropped[""].Add(&rule.LoggedError{Run: e.Run}) // The log does not say which disk a session has.
		}
	}
	for _, e := range own {
		if path := dropped[e.Target]; path != nil && path.IsNear(e) {
			e.Confirmed, e.Routine = false, true
		}
	}
}

// scsiDiskName takes MAJOR:MINOR. The first 256 disks have 16 minors each, under the majors 8, 65 to 71 and 128 to 135.
func scsiDiskName(number string) string {
	var major, minor int
	_, _ = fmt.Sscanf(number, "%d:%d", &major, &minor) // Any other text names no disk.
	majors := []int{8, 65, 66, 67, 68, 69, 70, 71, 128, 129, 130, 131, 132, 133, 134, 135}
	if !slices.Contains(majors, major) {
		return number
	}
	var letters string
	for index := slices.Index(majors, major)*16 + minor%256/16; index >= 0; index = index/26 - 1 {
		letters = string(rune('a'+index%26)) + letters
	}
	return "sd" + letters
}
