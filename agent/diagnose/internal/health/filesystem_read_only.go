package health

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var filesystemReadOnly = rule.Entry{
	Reason:    "FilesystemReadOnly",
	Condition: rule.VolumeHealthProblem,
	Owner:     rule.OwnerStorage,
	Stages:    []rule.Stage{rule.StageRunning, rule.StageInit}, Independent: true,
	Breaks: rule.PartMount,
	Hides:  rule.Symptoms{Reasons: []rule.Reason{"VolumeIOError"}},
	Meaning: "The kernel has stopped all writes to a pod's volume after an error. The mount table may still say `rw`. " +
		"A volume that is meant to be read-only is healthy.",
	ClearedBy: "The filesystem has been unmounted everywhere on the node.",
	Steps: []rule.Step{
		{
			ID:      "read-kernel-log",
			Text:    "Find the first error in the kernel's log on the node, and mend the disk or the storage path that it points to",
			Command: "journalctl -k | grep DEVICE",
		},
		{
			ID:   "snapshot-and-remount",
			Text: "Snapshot the volume. Then stop every pod that uses it, so that it is unmounted, and start them again. Restarting a container does not remount it.",
		},
		{ID: "remount-writable", Risk: rule.RiskDataLoss, Text: "`mount -o remount,rw` writes to a filesystem that is known to be damaged."},
		{ID: "repair", Risk: rule.RiskDataLoss, Text: "`fsck -y` can discard data, and destroys a filesystem that is still mounted."},
	},
	Needs: []rule.Need{rule.NeedPodNames, rule.NeedMounts},
	Rule:  findFilesystemReadOnly,
	Saved: rule.Saved{
		Kernel: []facts.KernelKind{facts.ForcedReadOnly},
		Patterns: func() []facts.ErrorPattern {
			return []facts.ErrorPattern{{Marker: "ead-only file system", Regexp: regexp.MustCompile(nodeReadOnly), Unless: regexp.MustCompile(`/volumes/|/volume-subpaths/|/globalmount|/rootfs|/merged`)}}
		},
		Summary: "the kernel has made a filesystem read-only after an error",
		Read: func(e *rule.LoggedError) {
			if e.Kernel.Kind == 0 {
				e.Subject, e.Owner, e.Target, e.Summary = "node", rule.OwnerNode, "", "the node's own filesystem is read-only, as the kernel makes it after an error"
				e.Next = "on the node, read the kernel's log for errors of its disk (journalctl -k), and move its pods to other nodes."
			}
		},
	},
}

func findFilesystemReadOnly(v *rule.View) []rule.Finding {
	var findings []rule.Finding
	for _, fs := range filesystems(v) {
		stopped, sure := stoppedByError(fs, v.Node.Booted)
		if !stopped {
			continue
		}
		writers := slices.DeleteFunc(v.MountsOf(fs.Device, ""), func(use rule.VolumeUse) bool { return use.Mount.ReadOnly })
		if len(writers) == 0 {
			continue
		}

		device := fmt.Sprintf("%s on /dev/%s", fs.Type, fs.DeviceName)
		finding := rule.Finding{
			Subject:   fs.DeviceName,
			Since:     wentReadOnly(fs, v),
			Tentative: !sure,
			Evidence:  fs.Kernel.FirstError,
			Brief:     rule.Brief{Cause: fmt.Sprintf("the kernel made volume %s read-only after an error (%s), so writes fail.", writers[0].Mount.Name, device)},
			Next:      findFirstError(fs.DeviceName),
			Then:      "Do not remount it read-write: " + remount,
			Command:   kernelLog(fs.DeviceName),
		}
		if rule.OnlyInline(writers) {
			finding.Owner = rule.OwnerWorkload
		}
		finding.EventsOnly = !slices.ContainsFunc(writers, func(use rule.VolumeUse) bool { return !use.MayBeInline() })
		for _, use := range writers {
			if finding.Volumes = append(finding.Volumes, use.Mount.Name); !v.IsHarmed(use) {
				continue
			}
			finding.Pods = append(finding.Pods, rule.AffectedPod{
				PodRef:   use.Pod.PodRef,
				Volumes:  []string{use.Mount.Name},
				Summary:  fmt.Sprintf("this pod's writes to volume %s fail: the kernel made it read-only after an error (%s).", use.Mount.Name, device),
				Evidence: fs.Kernel.FirstError,
			})
		}
		if finding.Pods = rule.EachPodOnce(finding.Pods); len(finding.Pods) > 0 {
			finding.Summary = fmt.Sprintf("writes by %s fail: the kernel made volume %s read-only after an error (%s).", rule.NamePods(finding.Pods), writers[0].Mount.Name, device)
		} else {
			finding.Summary = fmt.Sprintf("the kernel has made volume %s, %s, read-only after an error (%s).", writers[0].Mount.Name, writers[0].WithoutPod(), device)
		}
		findings = append(findings, withLostPaths(v, fs.Device, finding))
	}
	return findings
}

// withLostPaths adds the cause of the error, if the disk is still cut off.
func withLostPaths(v *rule.View, device facts.DeviceNumber, f rule.Finding) rule.Finding {
	for _, disk := range v.VolumeHealth.Disks {
		if lost := (cutOff{disk}); disk.Device == device && !disk.CutOffSince.IsZero() {
			cause := "The error came because " + lost.cause() + "."
			f.Conclude(cause)
			for i, pod := range f.Pods {
				f.Pods[i].Summary, f.Pods[i].Brief = pod.Summary+" "+cause, rule.Brief{Cause: pod.Summary, Verdict: cause}
			}
			f.Next, f.Command = lost.check()
			f.Then = "Once it is back, " + remount
		}
	}
	return f
}

// filesystems returns those in the mount table, and those that are still live outside it. Each has the kernel's report as
// the probe remembers it, since the lines may have left the log.
func filesystems(v *rule.View) []facts.Filesystem {
	all := slices.Clone(v.Mounts.Filesystems)
	for _, disk := range v.VolumeHealth.Disks {
		i := slices.IndexFunc(all, func(fs facts.Filesystem) bool { return fs.Device == disk.Device })
		if i < 0 && disk.Filesystem.Type != "" {
			i, all = len(all), append(all, disk.Filesystem)
		}
		if i >= 0 && (disk.Kernel.Complete || !disk.Kernel.ForcedReadOnly.IsZero()) {
			all[i].Kernel = disk.Kernel
		}
	}
	return all
}

// stoppedByError reports whether the kernel has stopped writes after an error. New kernels set emergency_ro. Old ones, and
// btrfs, set the superblock's ro flag. Those in between only log it.
func stoppedByError(fs facts.Filesystem, booted time.Time) (stopped, sure bool) {
	erredThisBoot := fs.Errors > 0 && fs.LastError.After(booted)
	switch {
	case fs.EmergencyReadOnly, !fs.Kernel.ForcedReadOnly.IsZero():
		return true, true
	case fs.Kernel.Complete:
		return false, false // Any error is from an earlier mount, or was survived.
	default:
		// The log is unreadable or has wrapped.
		return erredThisBoot, erredThisBoot && fs.ReadOnly
	}
}

// wentReadOnly prefers ext4's record, as the clock of the kernel's log drifts.
func wentReadOnly(fs facts.Filesystem, v *rule.View) time.Time {
	for _, at := range []time.Time{fs.LastError, fs.Kernel.ForcedReadOnly} {
		if at.After(v.Node.Booted) && !at.After(v.Now) {
			return at
		}
	}
	return v.Now
}

// nodeReadOnly matches a write to a directory that the kubelet or the runtime must be able to write to.
const nodeReadOnly = `\b(?:mkdir|open|write|remove|rename|unlinkat|symlink) /var/(?:lib/(?:kubelet/pods|containerd|docker/(?:overlay2|containers|tmp)|containers/storage)|log/pods)/[^:]*: [Rr]ead-only file system`
