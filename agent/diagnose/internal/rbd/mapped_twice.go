package rbd

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var rbdMappedTwice = rule.Entry{
	Reason:         "RBDMappedTwice",
	Condition:      rule.RBDProblem,
	Owner:          rule.OwnerNode,
	EventAfter:     15 * time.Second,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         []rule.Stage{rule.StageRunning}, Independent: true,
	Breaks: rule.PartDevice,
	Meaning: "An image that a pod writes to has two writable devices on this node. Each has its own cache, so writes through both corrupt it. " +
		"Snapshots and read-only maps do not count.",
	ClearedBy: "One writable device is left, or no pod writes to the image.",
	Steps: []rule.Step{
		{ID: "unmap-unused", Text: "On the node, find with `lsblk` and `findmnt` the device that nothing uses, and unmap it", Command: "rbd unmap /dev/rbdN"},
		{ID: "check-filesystem", Text: "If both are in use, stop the pods, snapshot the image, and check its filesystem."},
		{ID: "force-unmap", Risk: rule.RiskDataLoss, Text: "`rbd unmap -o force` on a device that is in use loses its cached writes."},
	},
	Needs: []rule.Need{rule.NeedRBD, rule.NeedPods, rule.NeedMounts},
	Rule:  findRBDMappedTwice,
}

// writersOf returns the devices that can write to the image of device, itself included.
func writersOf(v *rule.View, device facts.RBDDevice) []facts.RBDDevice {
	var writers []facts.RBDDevice
	for i := range v.RBD.Devices {
		if other := &v.RBD.Devices[i]; other.Image == device.Image && !other.ReadOnly && other.Cluster == device.Cluster &&
			other.ImageID == device.ImageID && other.Pool == device.Pool && other.Namespace == device.Namespace {
			writers = append(writers, *other)
		}
	}
	return writers
}

// usesIfMappedTwice returns the pods that may write to the image, if it has two or more writable devices.
func usesIfMappedTwice(v *rule.View, writers []facts.RBDDevice) []rule.VolumeUse {
	if len(writers) < 2 {
		return nil
	}
	var numbers []facts.DeviceNumber
	for _, writer := range writers {
		numbers = append(numbers, writer.Stack()...)
	}
	return slices.DeleteFunc(v.UsesOf(numbers...), func(use rule.VolumeUse) bool { return use.Mount.ReadOnly })
}

func findRBDMappedTwice(v *rule.View) []rule.Finding {
	var findings []rule.Finding
	for _, device := range v.RBD.Devices {
		writers := writersOf(v, device)
		uses := usesIfMappedTwice(v, writers)
		if len(uses) == 0 || writers[0].Name != device.Name {
			continue
		}
		var paths []string
		var appeared []time.Time
		for _, writer := range writers {
			paths, appeared = append(paths, "/dev/"+writer.Name), append(appeared, writer.Appeared)
		}
		slices.SortFunc(appeared, time.Time.Compare)
		mapped := fmt.Sprintf("is mapped for writing as %s. Writes through more than one corrupt it.", rule.List(paths))
		command := rule.Shell(append([]string{"lsblk"}, paths...)...)
		finding := rule.Finding{
			Subject: device.Cluster + "/" + device.Spec(),
			Since:   appeared[1],
			Brief:   rule.Brief{Cause: fmt.Sprintf("the image %s %s", device.Spec(), mapped)},
			Next:    "see which device is in use (" + command + ").", Command: command,
			Then: "Unmap the other with rbd unmap. If both are in use, stop the pods and snapshot the image first.",
		}
		for _, use := range uses {
			finding.Pods = append(finding.Pods, rule.AffectedPod{
				PodRef:  use.Pod.PodRef,
				Volumes: []string{use.Mount.Name},
				Summary: fmt.Sprintf("the image %s of this pod's volume %s %s", device.Spec(), use.Mount.Name, mapped),
			})
			// One inline volume is enough to have made the second map.
			if use.Pod.HasInlineVolume(use.Mount.Name) {
				finding.Owner = rule.OwnerWorkload
			}
		}
		finding.Summary = fmt.Sprintf("the image %s (volume %s) of %s %s", device.Spec(), uses[0].Mount.Name, rule.NamePods(finding.Pods), mapped)
		findings = append(findings, finding)
	}
	return findings
}
