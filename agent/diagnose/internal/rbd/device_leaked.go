package rbd

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var rbdDeviceLeaked = rule.Entry{
	Reason:         "RBDDeviceLeaked",
	Condition:      rule.RBDProblem,
	Owner:          rule.OwnerNode,
	EventAfter:     20 * time.Second,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         []rule.Stage{rule.StageUnmount}, Independent: true,
	Breaks: rule.PartDevice,
	Meaning: "A volume's image is still mapped, though it is mounted nowhere on the host and no pod waits for it. " +
		"Its watch can keep the pod from starting on another node. The message names who holds it. An image that was mapped for something other than Kubernetes is left alone. " +
		"A restarted agent knows a leaked image only by a provisioner's name, or by the kubelet's failure to unmap it.",
	ClearedBy: "The device is unmapped, or used again.",
	Steps: []rule.Step{
		{ID: "unmap", Text: "On the node, unmap the device. That is refused while it is open", Command: "rbd unmap /dev/rbdN"},
		{
			ID:   "end-hold",
			Text: "If it is busy, end the hold that the message names. If it names none, look for a device-mapper device with `lsblk`, and for a mount in another namespace with `grep -l rbdN /proc/*/mountinfo`.",
		},
		{ID: "force-unmap", Risk: rule.RiskDataLoss, Text: "`rbd unmap -o force` loses the cached writes of whatever still has the device open."},
	},
	Needs: []rule.Need{rule.NeedRBD, rule.NeedPods, rule.NeedMounts, rule.NeedAPI},
	Rule:  findRBDDeviceLeaked,
}

// LeakTargets returns the rbd devices whose holders the rules want to know. The snapshot need not have its Holders.
func LeakTargets(snapshot *facts.Snapshot, now time.Time) []facts.HoldTarget {
	if !slices.ContainsFunc(snapshot.RBD.Devices, func(device facts.RBDDevice) bool { return !device.Use.UnmountedSince.IsZero() }) {
		return nil
	}
	v := rule.NewView(snapshot, now)
	var targets []facts.HoldTarget
	for _, device := range v.RBD.Devices {
		// A device that the kubelet may still want is scanned too, so that its holders are known as soon as it counts as leaked.
		if since, unused := unusedSince(v, device); unused && now.Sub(since) >= rule.ScanAfter {
			targets = append(targets, holdTargets(device)...)
		}
	}
	return targets
}

// holdTargets includes what is stacked on the device, whose holder must go first.
func holdTargets(device facts.RBDDevice) []facts.HoldTarget {
	var targets []facts.HoldTarget
	for _, number := range device.Stack() {
		targets = append(targets, facts.HoldTarget{Device: number, Whole: true})
	}
	return targets
}

func findRBDDeviceLeaked(v *rule.View) []rule.Finding {
	var findings []rule.Finding
	for _, device := range v.RBD.Devices {
		since, unused := unusedSince(v, device)
		if !unused {
			continue
		}
		held, failure := v.HoldersOf(holdTargets(device)...), unmapFailure(v, device)
		finding := rule.Finding{
			Subject:   device.Name + " " + device.Spec(),
			Since:     since,
			Tentative: kubeletMayWant(v, device) || isInTeardown(v, device) || (!held.Scanned && v.Now.Sub(since) < rule.ScanTimeout),
			Summary: fmt.Sprintf("the image %s stays mapped although no pod here uses it, which can keep its pod from starting on another node.",
				nameDevice(device, device.Use.Volume)),
			Brief:    rule.Brief{Cause: fmt.Sprintf("the image %s stays mapped although no pod here uses it.", nameDevice(device, ""))},
			Evidence: failure.Error,

			Volumes:   lastVolume(device),
			Processes: held.Processes(),
		}
		finding.Conclude(held.Describe(v, true))
		finding.Next, finding.Then, finding.Command = afterLeak(device, held)
		if device.Use.Pod.UID != "" {
			finding.Elaborate(fmt.Sprintf("Its last user was pod %s.", device.Use.Pod))
		}
		switch originOf(v, device) {
		case facts.FromPodSpec:
			finding.Owner = rule.OwnerWorkload
		case facts.OriginUnseen:
			finding.Subject, finding.EventsOnly = finding.Subject+" "+rule.UnseenKey, true
		}
		findings = append(findings, finding)
	}
	return findings
}

func afterLeak(device facts.RBDDevice, held rule.HolderSearch) (next, then, command string) {
	command = rule.Shell("rbd", "unmap", "/dev/"+device.Name)
	unmap := "run " + command + " on the node, without force: it refuses if the device is open."
	switch {
	case len(held.Holders) > 0:
		next = held.Release() + "."
	case device.Use.Filesystem:
		command = rule.Shell("grep", "-l", device.Name) + " /proc/*/mountinfo"
		next = "find the mount namespace or open file in which its filesystem lives on (" + command + "), and end that."
	case len(device.Holders) > 0:
		command = rule.Shell("lsblk", "/dev/"+device.Name)
		next = "close the device-mapper device on it (" + command + ")."
	default:
		return unmap, "", command
	}
	return next, "Then " + unmap, command
}

// unusedSince reports whether the device is the kubelet's and unused, and since when. If the agent never saw the kubelet
// use it or fail to unmap it, it must have a provisioner's name and show no other use.
func unusedSince(v *rule.View, device facts.RBDDevice) (time.Time, bool) {
	use, pod := device.Use, v.PodByDirUID[device.Use.PodDirUID]
	switch {
	case use.UnmountedSince.IsZero(), !device.StillSince.IsZero(), len(usesIfMappedTwice(v, writersOf(v, device))) > 0,
		// The probe may have sampled before the mount table was read.
		slices.ContainsFunc(v.Mounts.Volumes, func(mount facts.VolumeMount) bool { return slices.Contains(device.Stack(), mount.Device) }):
		return time.Time{}, false
	case pod != nil && pod.State == facts.PodStarted: // Its containers keep a volume that the host has lost.
		return time.Time{}, false
	case use.ByKubelet, unmapFailure(v, device).Kind != 0:
		return rule.Latest(use.UnmountedSince, use.UnwrittenSince), true
	default:
		return rule.Latest(use.UnmountedSince, use.IdleSince),
			provisionedImage.MatchString(device.Image) && !device.ReadOnly && !use.Filesystem && len(device.Holders) == 0
	}
}

// unmapFailure is zero unless the kubelet's error names the image or the device, as ceph-csi's and the in-tree plugin's do.
func unmapFailure(v *rule.View, device facts.RBDDevice) facts.Series {
	for _, s := range slices.Backward(v.Log.Series) {
		// An error from before this mapping is about another device of its name.
		if s.Kind != facts.UnmountFailed || !isRBDDriver(s.Driver) || !v.IsLive(s) || s.Time.Before(device.Appeared) {
			continue
		}
		words := strings.FieldsFunc(s.Error, func(r rune) bool { return strings.ContainsRune(` ,:()"`, r) })
		if slices.Contains(words, device.Spec()) || slices.Contains(words, "/dev/"+device.Name) {
			return s
		}
	}
	return facts.Series{}
}

// isInTeardown reports whether VolumeUnmountStuck already covers the device.
func isInTeardown(v *rule.View, device facts.RBDDevice) bool {
	return slices.ContainsFunc(rule.Teardowns(v.Holders.Leftovers, v.Log, v.Now), func(t rule.Teardown) bool {
		return slices.Contains(device.Stack(), t.Device) && t.IsUnfinished(v)
	})
}

// kubeletMayWant reports whether the kubelet may yet mount the device.
func kubeletMayWant(v *rule.View, device facts.RBDDevice) bool {
	mayBe := func(volume string) bool {
		if id := volumeID(v, volume); id != "" {
			return namesImage(id, device)
		}
		return device.Use.Volume == "" || device.Use.Volume == volume
	}
	// A failure stays live for a while after its pod has gone, which leaves the kubelet time to unmap.
	if slices.ContainsFunc(v.Log.Series, func(s facts.Series) bool {
		return s.Kind == facts.MountFailed && isRBDDriver(s.Driver) && v.IsLive(s) && mayBe(s.Volume)
	}) {
		return true
	}
	return slices.ContainsFunc(v.AllWaiting, func(pod *rule.WaitingPod) bool {
		return pod.NeedsVolumes && (volumeOn(pod, v, device) != "" || (pod.UnreadClaims(v) > 0 && v.Now.Sub(pod.Since) < facts.VolumeWait))
	})
}
