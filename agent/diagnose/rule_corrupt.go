package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/lazyregexp"
)

func filesystemCorrupt(v *view) []Finding {
	return slices.Concat(shutDownFilesystems(v), unmountableFilesystems(v))
}

func shutDownFilesystems(v *view) []Finding {
	var ailments []ailment
	for _, disk := range v.VolumeHealth.Disks {
		since := cmp.Or(disk.Kernel.ShutDown.Time, disk.RefusesSince)
		if since.IsZero() {
			continue
		}
		ailments = append(ailments, ailment{
			subject: disk.Name, since: since, uses: v.mountsOf(disk.Device, ""), where: "/dev/" + disk.Name,
			evidence: cmp.Or(disk.Kernel.ShutDown.Text, "stat: input/output error"),
			next: fmt.Sprintf("find the first error (journalctl -k | grep %s) and mend its cause. Then snapshot the volume, "+
				"and stop every pod that uses it so that it is mounted afresh. It needs repair only if that mount fails.", disk.Name),
		})
	}
	const harm = " shut down by the kernel: all reads and writes fail"
	return v.tell(ailments, 0, "has been"+harm, "have been"+harm)
}

var (
	// A long error loses its middle, so fsck's verdict is known by either end. The last is EUCLEAN, from the kernel itself.
	needsRepair = lazyregexp.New(`'(?:fsck|xfs_repair)' found errors on device|UNEXPECTED INCONSISTENCY; RUN fsck MANUALLY|system call failed: Structure needs cleaning`)
	// mount says these of a bad option too, so they need the kernel's word.
	refusedMount = lazyregexp.New(`bad superblock on /dev/|can't read superblock on /dev/|system call failed: Bad message`)
)

// unmountableFilesystems gives one finding for each volume.
func unmountableFilesystems(v *view) []Finding {
	var findings []Finding
	for _, pod := range v.waiting {
		for _, failure := range pod.series {
			if failure.Kind != facts.MountFailed || !v.isLive(failure) || !pod.lacks(failure.Volume) || pod.isSuperseded(failure, failure.Volume) {
				continue
			}
			damage := v.damageBehind(failure)
			if !needsRepair.MatchString(failure.Error) && (damage == "" || !refusedMount.MatchString(failure.Error)) {
				continue
			}
			evidence := cmp.Or(damage, failure.Error)
			finding := Finding{
				Subject: failure.Volume, Since: failure.First, Evidence: evidence,
				Next: "snapshot the volume, and check a copy of it with e2fsck -n, xfs_repair -n or btrfs check. Another node would fail in the same way.",
			}
			if isInline(pod.Pod, failure.Volume) {
				finding.Subject, finding.Owner = pod.UID+"/"+failure.Volume, OwnerWorkload
			}
			i := slices.IndexFunc(findings, func(f Finding) bool { return f.Subject == finding.Subject && f.Owner == "" && finding.Owner == "" })
			if i < 0 {
				i, findings = len(findings), append(findings, finding)
			}
			f := &findings[i]
			if slices.ContainsFunc(f.Pods, func(other AffectedPod) bool { return other.PodRef == pod.PodRef }) {
				continue
			}
			cause := fmt.Sprintf("cannot start: the filesystem of volume %s is damaged, and needs repair before it mounts.", failure.Volume)
			f.Pods = append(f.Pods, AffectedPod{PodRef: pod.PodRef, Summary: "this pod " + cause, Evidence: evidence})
			f.Since, f.Summary = earliest(f.Since, failure.First), namePods(f.Pods)+" "+cause
		}
	}
	return findings
}

// damageBehind returns what the kernel said of the failure's device at that time. At any other, the name may have been another volume's.
func (v *view) damageBehind(failure facts.Series) string {
	const near = 30 * time.Second
	words := strings.FieldsFunc(failure.Error, func(r rune) bool { return strings.ContainsRune(` ,.:"`, r) })
	for _, damage := range v.VolumeHealth.Damage {
		if damage.Time.Sub(failure.Time).Abs() <= near && slices.Contains(words, "/dev/"+damage.DeviceName) {
			return damage.Text
		}
	}
	return ""
}
