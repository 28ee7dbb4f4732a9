package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const hungAfter = facts.HungAfter

// mountHung gives one finding for each server or kind of FUSE daemon, and one for all block devices.
func mountHung(v *view) []Finding {
	var silent, inferred, still []ailment
	for _, remote := range v.VolumeHealth.Remotes {
		if remote.SilentSince.IsZero() {
			continue
		}
		next := "check the file server, and this node's network to it. I/O resumes by itself; a forced unmount loses writes."
		if remote.IsFUSE() {
			next = "check the FUSE daemon, which is most often in the CSI driver's pod on this node, and the storage behind it. Restarting it breaks the mount."
		}
		a := ailment{subject: remote.Server(), since: remote.SilentSince, uses: v.mountsOf(remote.Device, ""), where: describeRemote(remote), next: next, dormant: remote.Dormant}
		switch {
		case remote.Unsure:
			const why = ": a process waits for an answer, though perhaps for a long transfer, a lock or another mount"
			a.guess = predicate{"may hang" + why, "may hang" + why}
		case remote.Inferred:
			const why = ": calls on other mounts of that server get no answer"
			a.guess = predicate{"probably hangs" + why, "probably hang" + why}
		}
		if remote.Inferred {
			inferred = append(inferred, a)
		} else {
			silent = append(silent, a)
		}
	}
	for _, disk := range v.VolumeHealth.Disks {
		if disk.StillSince.IsZero() || v.isOnRBD(disk) {
			continue
		}
		still = append(still, ailment{
			subject: "block", since: disk.StillSince, uses: v.mountsOf(disk.Device, ""), where: "/dev/" + disk.Name,
			next: "check the disk, or this node's path to it (journalctl -k). I/O resumes by itself; a forced detach or a reboot loses writes.",
		})
	}
	// What is only inferred joins a finding, and makes none: the mount that hangs may be a tenant's.
	for _, a := range inferred {
		if onlyInline(a.uses) || slices.ContainsFunc(silent, func(called ailment) bool {
			return called.subject == a.subject && len(called.uses) > 0 && !onlyInline(called.uses)
		}) {
			silent = append(silent, a)
		}
	}
	findings := v.tell(silent, hungAfter, "hangs: a call on the mount gets no answer", "hang: calls on the mounts get no answer")
	for _, f := range v.tell(still, hungAfter, "hangs: the device completes none of the I/O in flight", "hang: the devices complete none of the I/O in flight") {
		if f.Owner == OwnerWorkload {
			f.Subject += "/block" // The pod may have a remote volume that hangs too.
		}
		findings = append(findings, f)
	}
	return findings
}

func (v *view) isOnRBD(disk facts.Disk) bool {
	return strings.HasPrefix(disk.Name, "rbd") ||
		slices.ContainsFunc(v.RBD.Devices, func(device facts.RBDDevice) bool { return slices.Contains(device.Holders, disk.Device) })
}

func describeRemote(remote facts.Remote) string {
	return fmt.Sprintf("%s from %s", remote.Type, remote.Source)
}
