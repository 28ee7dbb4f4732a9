package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/lazyregexp"
)

// LeakTargets returns the rbd devices whose holders the rules want to know. The snapshot need not have its Holders.
func LeakTargets(snapshot *facts.Snapshot, now time.Time) []facts.HoldTarget {
	if !slices.ContainsFunc(snapshot.RBD.Devices, func(device facts.RBDDevice) bool { return !device.Use.UnmountedSince.IsZero() }) {
		return nil
	}
	v := newView(snapshot, now)
	var targets []facts.HoldTarget
	for _, device := range v.RBD.Devices {
		// One that the kubelet may want is scanned too, as it is announced the moment that doubt ends.
		if since, unused := v.unusedSince(device); unused && now.Sub(since) >= scanAfter {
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

func rbdDeviceLeaked(v *view) []Finding {
	var findings []Finding
	for _, device := range v.RBD.Devices {
		since, unused := v.unusedSince(device)
		if !unused {
			continue
		}
		held, failure := v.holdersOf(holdTargets(device)...), v.unmapFailure(device)
		finding := Finding{
			Subject:   device.Name + " " + device.Spec(),
			Since:     since,
			Tentative: v.kubeletMayWant(device) || v.isInTeardown(device) || (!held.scanned && v.now.Sub(since) < scanPatience),
			Summary: fmt.Sprintf("the image %s stays mapped although no pod here uses it, which can keep its pod from starting on another node. %s",
				nameDevice(device, device.Use.Volume), held.describe(v, true)),
			Evidence: failure.Error,
			Next:     afterLeak(device, held),
			Volumes:  lastVolume(device),
		}
		if device.Use.Pod.UID != "" {
			finding.Summary += fmt.Sprintf(" Its last user was pod %s.", device.Use.Pod)
		}
		switch v.originOf(device) {
		case facts.FromPodSpec:
			finding.Owner = OwnerWorkload
		case facts.OriginUnseen:
			finding.Subject, finding.EventsOnly = finding.Subject+" "+unseenKey, true
		}
		findings = append(findings, finding)
	}
	return findings
}

func afterLeak(device facts.RBDDevice, held holding) string {
	unmap := fmt.Sprintf("run rbd unmap /dev/%s on the node, without force: it refuses if the device is open.", device.Name)
	switch {
	case len(held.Holders) > 0:
		return held.release() + ". Then " + unmap
	case device.Use.Filesystem:
		return fmt.Sprintf("its filesystem lives on in another mount namespace or an open file: find it (grep -l %s /proc/*/mountinfo) and end that, then run rbd unmap.", device.Name)
	case len(device.Holders) > 0:
		return fmt.Sprintf("close the device-mapper device on it (lsblk /dev/%s), then run rbd unmap /dev/%[1]s.", device.Name)
	}
	return unmap
}

// provisionedImage matches the names that ceph-csi, the in-tree plugin and the external provisioner give.
var provisionedImage = lazyregexp.New(`^(?:csi-vol|kubernetes-dynamic-pvc)-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// unusedSince passes over what may be someone else's. A device that the agent never saw the
// kubelet use or fail to unmap must have a provisioner's name, and show no sign of any other use.
func (v *view) unusedSince(device facts.RBDDevice) (time.Time, bool) {
	use, pod := device.Use, v.podByDirUID[device.Use.PodDirUID]
	switch {
	case use.UnmountedSince.IsZero(), !device.StillSince.IsZero(), len(v.usesOfTwins(v.writersOf(device))) > 0,
		// The probe may have sampled before the mount table was read.
		slices.ContainsFunc(v.Mounts.Volumes, func(mount facts.VolumeMount) bool { return slices.Contains(device.Stack(), mount.Device) }):
		return time.Time{}, false
	case pod != nil && pod.Stage == facts.PodStarted: // Its containers keep a volume that the host has lost.
		return time.Time{}, false
	case use.ByKubelet, v.unmapFailure(device).Kind != 0:
		return latest(use.UnmountedSince, use.UnwrittenSince), true
	default:
		return latest(use.UnmountedSince, use.IdleSince),
			provisionedImage.MatchString(device.Image) && !device.ReadOnly && !use.Filesystem && len(device.Holders) == 0
	}
}

// unmapFailure is zero unless the kubelet's error names the image or the device, as ceph-csi's and the in-tree plugin's do.
func (v *view) unmapFailure(device facts.RBDDevice) facts.Series {
	for _, s := range slices.Backward(v.Log.Series) {
		// An error from before this mapping is about another device of its name.
		if s.Kind != facts.UnmountFailed || !isRBDDriver(s.Driver) || !v.isLive(s) || s.Time.Before(device.Appeared) {
			continue
		}
		words := strings.FieldsFunc(s.Error, func(r rune) bool { return strings.ContainsRune(` ,:()"`, r) })
		if slices.Contains(words, device.Spec()) || slices.Contains(words, "/dev/"+device.Name) {
			return s
		}
	}
	return facts.Series{}
}

// isInTeardown reports whether VolumeUnmountStuck tells of the device.
func (v *view) isInTeardown(device facts.RBDDevice) bool {
	return slices.ContainsFunc(teardowns(v.Holders.Leftovers, v.Log, v.now), func(t teardown) bool {
		return slices.Contains(device.Stack(), t.Device) && t.isUnfinished(v)
	})
}

// kubeletMayWant reports whether the kubelet may yet mount the device.
func (v *view) kubeletMayWant(device facts.RBDDevice) bool {
	mayBe := func(volume string) bool {
		if id := v.volumeID(volume); id != "" {
			return namesImage(id, device)
		}
		return device.Use.Volume == "" || device.Use.Volume == volume
	}
	// A failure stays live for a while after its pod has gone, which leaves the kubelet time to unmap.
	if slices.ContainsFunc(v.Log.Series, func(s facts.Series) bool {
		return s.Kind == facts.MountFailed && isRBDDriver(s.Driver) && v.isLive(s) && mayBe(s.Volume)
	}) {
		return true
	}
	return slices.ContainsFunc(v.waiting, func(pod *waitingPod) bool {
		return pod.needsVolumes && (pod.volumeOn(v, device) != "" || (pod.unreadClaims(v) > 0 && v.now.Sub(pod.since) < facts.VolumeWait))
	})
}
