package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func filesystemReadOnly(v *view) []Finding {
	var findings []Finding
	for _, fs := range v.filesystems() {
		stopped, sure := stoppedByError(fs, v.Node.Booted)
		if !stopped {
			continue
		}
		writers := slices.DeleteFunc(v.mountsOf(fs.Device, ""), func(use volumeUse) bool { return use.mount.ReadOnly })
		if len(writers) == 0 {
			continue
		}

		device := fmt.Sprintf("%s on /dev/%s", fs.Type, fs.DeviceName)
		finding := Finding{
			Subject:   fs.DeviceName,
			Since:     wentReadOnly(fs, v),
			Tentative: !sure,
			Evidence:  fs.Kernel.FirstError,
			Next: fmt.Sprintf("find the first error (journalctl -k | grep %s) and mend its cause. "+
				"Then snapshot the volume, and stop every pod that uses it so that it is mounted afresh. Do not remount it read-write.", fs.DeviceName),
		}
		if onlyInline(writers) {
			finding.Owner = OwnerWorkload
		}
		finding.EventsOnly = !slices.ContainsFunc(writers, func(use volumeUse) bool { return !use.mayBeInline() })
		for _, use := range writers {
			if finding.Volumes = append(finding.Volumes, use.mount.Name); !v.isHarmed(use) {
				continue
			}
			finding.Pods = append(finding.Pods, AffectedPod{
				PodRef:   use.pod.PodRef,
				Summary:  fmt.Sprintf("this pod's writes to volume %s fail: the kernel made it read-only after an error (%s).", use.mount.Name, device),
				Evidence: fs.Kernel.FirstError,
			})
		}
		if finding.Pods = eachPodOnce(finding.Pods); len(finding.Pods) > 0 {
			finding.Summary = fmt.Sprintf("writes by %s fail: the kernel made volume %s read-only after an error (%s).", namePods(finding.Pods), writers[0].mount.Name, device)
		} else {
			finding.Summary = fmt.Sprintf("the kernel has made volume %s, %s, read-only after an error (%s).", writers[0].mount.Name, writers[0].withoutPod(), device)
		}
		findings = append(findings, finding)
	}
	return findings
}

// filesystems adds to the mount table's those that live on outside it, and to each what has since left the kernel's log.
func (v *view) filesystems() []facts.Filesystem {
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

// stoppedByError knows three generations of kernel. New ones set emergency_ro.
// Old ones, and btrfs, set the superblock's ro. Those between only log it.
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
func wentReadOnly(fs facts.Filesystem, v *view) time.Time {
	for _, at := range []time.Time{fs.LastError, fs.Kernel.ForcedReadOnly} {
		if at.After(v.Node.Booted) && !at.After(v.now) {
			return at
		}
	}
	return v.now
}
