package rbd

import (
	"fmt"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var rbdIOStalled = rule.Entry{
	Reason:         "RBDIOStalled",
	Condition:      rule.RBDProblem,
	Owner:          rule.OwnerStorage,
	EventAfter:     15 * time.Second,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         rule.UsingVolumes, Independent: true,
	Breaks: rule.PartDevice,
	Hides:  rule.Symptoms{At: []rule.Stage{rule.StageAttach, rule.StageMount}, Reasons: []rule.Reason{"VolumeUnmountStuck", "ContainerStopStuck", "RuntimeCallStuck"}},
	Meaning: "A mapped Ceph rbd device has requests in flight, and completes none. A device that is slow but makes progress is healthy. " +
		"The message names the OSD only if debugfs is mounted. An rbd-nbd device gives MountHung instead.",
	ClearedBy: "A request completes, or the device is unmapped.",
	Steps: []rule.Step{
		{ID: "check-ceph", Text: "Look for OSDs that are down or have slow ops, inactive placement groups and full pools", Command: "ceph health detail"},
		{ID: "check-network", Text: "If Ceph is healthy, check this node's network to the OSDs."},
		{ID: "wait", Text: "Leave the pods alone: I/O resumes by itself when Ceph answers."},
		{ID: "list-requests", AfterNext: true, Text: "As root on the node, see which OSD each request waits for", Command: "cat /sys/kernel/debug/ceph/*/osdc"},
		forceUnmap,
		{ID: "force-delete", Risk: rule.RiskDataLoss, Text: "Force-deleting the pod can give the image a second writer on another node, which corrupts it."},
	},
	Needs: []rule.Need{rule.NeedRBD},
	Rule:  findRBDIOStalled,
	Saved: rule.Saved{
		Kernel:   []facts.KernelKind{facts.CephFull},
		Matches:  isHungOnCeph,
		Summary:  "I/O to Ceph does not finish: a task has waited for minutes",
		Read:     readStall,
		Explains: isOfRBD,
	},
}

func findRBDIOStalled(v *rule.View) []rule.Finding {
	var faults []imageFault
	osds := map[string][]string{}
	v = v.WithAllUsers() // It hides by device, and so keeps the pods that have one mounted.
	for _, device := range v.RBD.Devices {
		if device.StillSince.IsZero() || (isCutOff(v, device) && v.Now.Sub(v.RBD.Monitors.Since) >= monitorFailover) {
			continue
		}
		uses := append(usesOfImage(v, device), usesOutOfTable(v, device.Stack()...)...)
		fault := deviceFault(v, device, uses, device.StillSince, "", func(volume, image string) string {
			return rule.Sentences(fmt.Sprintf("I/O to this pod's volume %s hangs: Ceph completes no request to image %s.", volume, image), waitsFor(nameOSDs(device)))
		})
		faults, osds[fault.key()] = append(faults, fault), append(osds[fault.key()], nameOSDs(device)...)
	}
	next := advice{"run ceph health detail, then check this node's network to the OSDs.", "I/O resumes by itself; a forced unmap or a reboot loses writes.", "ceph health detail"}
	findings := groupFaults(faults, "", next, func(images string) string {
		return fmt.Sprintf("Ceph completes none of the I/O in flight to %s.", images)
	})
	for i, finding := range findings {
		findings[i].Conclude(waitsFor(osds[finding.Subject]))
	}
	return findings
}

func nameOSDs(device facts.RBDDevice) []string {
	var names []string
	for _, osd := range device.WaitsFor {
		switch {
		case osd.ID == facts.NoOSD:
			names = append(names, "a placement group with no OSD up")
		case osd.Address == "":
			names = append(names, fmt.Sprintf("osd.%d", osd.ID))
		default:
			names = append(names, fmt.Sprintf("osd.%d at %s", osd.ID, osd.Address))
		}
	}
	return names
}

func waitsFor(osds []string) string {
	if len(osds) == 0 {
		return ""
	}
	return fmt.Sprintf("The requests wait for %s.", rule.List(rule.SortedSet(osds)))
}

func isHungOnCeph(run facts.Run) bool {
	return run.Kernel.Kind == facts.TaskHung && (isRBDDriver(run.Kernel.Subject) || run.Kernel.Subject == "libceph")
}

func readStall(e *rule.LoggedError) {
	if e.Kernel.Kind != facts.CephFull {
		rule.NameHungTask(e)
		return
	}
	e.Subject, e.Summary = "full", "writes to Ceph wait, because the cluster or a pool is full or has reached its quota"
	e.Next = "see which it is (ceph df detail), and free space, add OSDs or raise the quota. The writes then go on by themselves."
}
