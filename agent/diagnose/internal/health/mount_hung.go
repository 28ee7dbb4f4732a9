package health

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var mountHung = rule.Entry{
	Reason:         "MountHung",
	Condition:      rule.VolumeHealthProblem,
	Owner:          rule.OwnerStorage,
	EventAfter:     facts.HungAfter,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         rule.UsingVolumes, Independent: true,
	Breaks: rule.PartMount,
	Hides: rule.Symptoms{Reasons: []rule.Reason{
		"VolumeUnmountStuck", "ContainerStopStuck", "RuntimeCallStuck", "ContainerStartFailed", "PodHookStuck",
		"RuntimeStateStale", "MountHelperMissing", "MountAccessDenied",
	}},
	Meaning: "A call on a pod's network or FUSE volume gets no answer, or a new mount does not. Or its block device completes none of its requests, " +
		"or has lost its iSCSI session or every path. The pods that run, start and stop on one file server share a finding. " +
		"A volume that is slow but makes progress is healthy, and a wait that may be for a lock or a long transfer gives only Events. A Ceph rbd device gives RBDIOStalled instead. " +
		"A network or FUSE mount of the host's own counts if a pod that waits to start or stop has it as a hostPath. The agent never calls such a mount. " +
		"The agent makes no call on FUSE, virtiofs, 9p, Lustre, BeeGFS, GPFS or WekaFS, so it reports those only once a thread has been blocked on them for 15 s. On CephFS, its calls reach a metadata server and a monitor, and no OSD. " +
		"Before Linux 6.10, a multipath map whose paths SCSI still calls running is not seen to queue.",
	ClearedBy: "A call is answered, a request completes, or nothing is left of the volume on the node. " +
		"Where the agent makes no call of its own, also 150 s in which no process waits for it and no connection to its server goes unanswered.",
	Steps: []rule.Step{
		{ID: "check-storage", Text: "Check the file server, the FUSE daemon or the disk that the message names, and this node's network to it."},
		{ID: "wait", Text: "Leave the pods alone: I/O resumes by itself when the storage answers."},
		{ID: "avoid-df", AfterNext: true, For: rule.OnShare | rule.OnFUSE, Text: "On the node, `df` and `ls` on the mount will hang too."},
		{ID: "force-unmount", Risk: rule.RiskDataLoss, Text: "`umount -f` or a reboot loses the writes that are in flight or cached."},
		{ID: "restart-daemon", For: rule.OnFUSE, Risk: rule.RiskDataLoss, Text: "Restarting the FUSE daemon loses them too, and breaks the mount."},
		{ID: "force-delete", Risk: rule.RiskDataLoss, Text: "Force-deleting the pod can give the volume a second writer on another node."},
	},
	Patterns: silentServerPatterns,
	Needs:    []rule.Need{rule.NeedPodNames, rule.NeedMounts, rule.NeedVolumeHealth},
	Rule:     findMountHung,
	Saved: rule.Saved{
		Kernel:  []facts.KernelKind{facts.ServerSilent, facts.TaskHung, facts.TaskBlocked, facts.NoPathLeft, facts.DeviceSilent},
		Summary: "calls on a mount get no answer",
		Read:    readHang,
		Confirm: confirmVagueHangs,
	},
}

// findMountHung gives one finding for each server or kind of FUSE daemon, and one for all block devices.
func findMountHung(v *rule.View) []rule.Finding {
	var silent, inferred, still []fault
	for _, remote := range v.VolumeHealth.Remotes {
		if remote.SilentSince.IsZero() {
			continue
		}
		a := fault{subject: remote.Server(), since: remote.SilentSince, uses: v.MountsOf(remote.Device, ""), where: describeRemote(remote), dormant: remote.Dormant}
		if remote.IsFUSE() {
			a.kind, a.then = rule.OnFUSE, "Restarting it breaks the mount."
			a.next = "check the FUSE daemon, most often in the CSI driver's pod on this node, and the storage behind it."
		} else {
			a.kind, a.then = rule.OnShare, "I/O resumes by itself; a forced unmount loses writes."
			a.next, a.command = checkServer(facts.ShareOf(remote.Type, remote.Source))
		}
		if len(remote.Sessions) > 0 {
			a.evidence = "this node's CephFS sessions: " + strings.Join(remote.Sessions, ", ")
		}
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
		switch lost := (cutOff{disk}); {
		case !disk.CutOffSince.IsZero() && lost.failsIO():
		case !disk.CutOffSince.IsZero():
			a := lost.fault(v, "hangs", "hang")
			a.then = "I/O resumes by itself, unless the kernel gives up first; a logout or a reboot loses writes."
			still = append(still, a)
		case !disk.StillSince.IsZero() && !isOnRBD(v, disk):
			still = append(still, fault{
				subject: "block", since: disk.StillSince, uses: v.MountsOf(disk.Device, ""), where: "/dev/" + disk.Name, kind: rule.OnDisk,
				next: "check the disk, or this node's path to it (journalctl -k).", command: "journalctl -k",
				then: "I/O resumes by itself; a forced detach or a reboot loses writes.",
			})
		}
	}
	// An inferred hang only joins the finding of a claim's volume that was seen to hang, since a tenant can make an inline volume hang.
	for _, a := range inferred {
		if rule.OnlyInline(a.uses) || slices.ContainsFunc(silent, func(called fault) bool {
			return called.subject == a.subject && len(called.uses) > 0 && !rule.OnlyInline(called.uses)
		}) {
			silent = append(silent, a)
		}
	}
	findings := findingsOf(v, silent, facts.HungAfter, "hangs: a call on the mount gets no answer", "hang: calls on the mounts get no answer")
	findings = withNewUsers(v, withStartingPods(v, findings), "calls on it get no answer")
	for _, f := range findingsOf(v, still, facts.HungAfter, "hangs: the device completes none of the I/O in flight", "hang: the devices complete none of the I/O in flight") {
		if f.Owner == rule.OwnerWorkload {
			f.Subject += "/block" // The pod may have a remote volume that hangs too.
		}
		findings = append(findings, f)
	}
	return append(findings, findHostMountsHung(v)...)
}

func isOnRBD(v *rule.View, disk facts.Disk) bool {
	return strings.HasPrefix(disk.Name, "rbd") ||
		slices.ContainsFunc(v.RBD.Devices, func(device facts.RBDDevice) bool { return slices.Contains(device.Holders, disk.Device) })
}

func describeRemote(remote facts.Remote) string {
	return fmt.Sprintf("%s from %s", remote.Type, remote.Source)
}

// findHostMountsHung gives one finding for each of the host's own mounts that hangs, and that pods have as a hostPath.
// The node has made such a mount, so it can raise the condition although a hostPath is an inline volume.
func findHostMountsHung(v *rule.View) (findings []rule.Finding) {
	for _, remote := range v.VolumeHealth.Remotes {
		if remote.SilentSince.IsZero() {
			continue
		}
		f := rule.Finding{Since: remote.SilentSince, Tentative: remote.Dormant, EventsOnly: remote.Unsure}
		hangs := "hangs: a call on it gets no answer"
		if remote.Unsure {
			hangs = "may hang: a process waits for an answer, though perhaps for a long transfer, a lock or another mount"
		}
		var where string
		for _, use := range v.VolumeHealth.HostPaths {
			pod := v.PodByDirUID[use.PodDirUID]
			if use.Device != remote.Device || pod == nil || v.Explained[pod.UID] {
				continue
			}
			own := fmt.Sprintf("%s (%s)", use.Path, describeRemote(remote))
			if where == "" || own < where {
				where, f.Subject = own, "host "+use.Path
			}
			f.Pods = append(f.Pods, rule.AffectedPod{
				PodRef: pod.PodRef, Volumes: []string{use.Name},
				Summary: fmt.Sprintf("this pod's hostPath volume %s is on the node's own mount %s, which %s.", use.Name, own, hangs),
			})
		}
		if f.Pods = rule.EachPodOnce(f.Pods); len(f.Pods) == 0 {
			continue
		}
		f.Summary = fmt.Sprintf("the node's own mount %s %s.", where, hangs)
		f.Elaborate("It is a hostPath of " + rule.NamePods(f.Pods) + ".")
		f.Kind, f.Next, f.Then = rule.OnShare, "check the file server, and this node's network to it.", "No CSI driver is involved, and the pods go on by themselves once it answers."
		if remote.IsFUSE() {
			f.Kind, f.Next, f.Then = rule.OnFUSE, "check the FUSE daemon that the node runs for that mount, and the storage behind it.", "No CSI driver is involved."
		}
		findings = append(findings, f)
	}
	return findings
}
