package diagnose

import (
	"fmt"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func rbdClientBlocklisted(v *view) []Finding {
	var harms []rbdHarm
	var clients []string
	for _, device := range v.RBD.Devices {
		refusal := device.Blocklisting
		if refusal.Since.IsZero() {
			continue
		}
		// With no pod left, the mapping still keeps the refused client alive, and new maps get that client.
		uses := append(v.usesOf(device.Stack()...), v.usesOutOfTable(device.Stack()...)...)
		if len(uses) == 0 && !device.Use.ByKubelet && !provisionedImage.MatchString(device.Image) {
			continue
		}
		harm := v.deviceHarm(device, uses, refusal.Since, refusal.Evidence, func(volume, image string) string {
			return fmt.Sprintf("I/O to this pod's volume %s fails: Ceph has blocklisted this node's client of image %s.", volume, image)
		})
		if harms = append(harms, harm); harm.inlineKey == "" {
			clients = append(clients, device.ClientAddress)
		}
	}
	// A new map shares the refused client.
	if len(clients) > 0 {
		for _, failure := range v.mapFailures(mapBlocklisted) {
			harms = append(harms, failure.harm("Ceph has blocklisted this node's client"))
		}
	}
	const next = "run ceph osd blocklist ls, and find out who fenced this node. Then stop every pod that uses these images, so that all are unmapped. " +
		"Do not lift the entry while they are mapped: another node may have written to them."
	findings := gatherRBD(harms, "", next, func(images string) string {
		return fmt.Sprintf("Ceph refuses all I/O to %s, because it has blocklisted this node's client.", images)
	})
	for i, finding := range findings {
		if addresses := list(sortedSet(clients)); finding.Owner != OwnerWorkload && addresses != "" {
			findings[i].Summary += fmt.Sprintf(" Ceph knows the client as %s.", addresses)
		}
	}
	return findings
}

// cephUnreachable needs harm: a client that has lost only its monitor goes on with its I/O.
func cephUnreachable(v *view) []Finding {
	outage := v.RBD.Monitors
	var harms []rbdHarm
	for _, device := range v.RBD.Devices {
		if v.isCutOff(device) {
			harms = append(harms, v.deviceHarm(device, v.usesOfImage(device), latest(outage.Since, device.StillSince), outage.Evidence, func(volume, image string) string {
				return fmt.Sprintf("I/O to this pod's volume %s, image %s, hangs: this node cannot reach Ceph's monitors.", volume, image)
			}))
		}
	}
	// A client that hunts behind dropped packets is silent, while a map that gave up says no more until its retry.
	hunting := outage.SessionLost && len(v.RBD.Devices) > 0
	if hunting || v.now.Sub(outage.Last) <= facts.MountFailed.MaxQuiet() {
		for _, failure := range v.mapFailures(mapTimedOut, mapUnanswered) {
			if failure.Time.After(outage.Since) {
				harm := failure.harm("this node cannot reach Ceph's monitors")
				harm.since, harm.evidence = latest(harm.since, outage.Since), outage.Evidence
				harms = append(harms, harm)
			}
		}
	}
	const next = "run ceph -s from another machine. If it answers, check this node's route and firewall to those addresses, and that they are still the monitors'."
	return gatherRBD(harms, "", next, func(images string) string {
		return fmt.Sprintf("this node cannot reach Ceph's %s at %s, and gets no answer for %s.",
			agree(len(outage.Addresses), "monitor", "monitors"), list(outage.Addresses), images)
	})
}

// isCutOff reports whether the device's I/O hangs while its client may be without a monitor.
func (v *view) isCutOff(device facts.RBDDevice) bool {
	return !device.StillSince.IsZero() && v.RBD.Monitors.SessionLost
}

// monitorHunt is how long a client may take to find another monitor before its stalled I/O is put down to that.
const monitorHunt = 15 * time.Second

func rbdIOStalled(v *view) []Finding {
	var harms []rbdHarm
	osds := map[string][]string{}
	v = v.without(nil, nil) // It hides by device, and so keeps the pods that have one mounted.
	for _, device := range v.RBD.Devices {
		if device.StillSince.IsZero() || (v.isCutOff(device) && v.now.Sub(v.RBD.Monitors.Since) >= monitorHunt) {
			continue
		}
		uses := append(v.usesOfImage(device), v.usesOutOfTable(device.Stack()...)...)
		harm := v.deviceHarm(device, uses, device.StillSince, "", func(volume, image string) string {
			return fmt.Sprintf("I/O to this pod's volume %s hangs: Ceph completes no request to image %s.%s", volume, image, waitsFor(nameOSDs(device)))
		})
		harms, osds[harm.key()] = append(harms, harm), append(osds[harm.key()], nameOSDs(device)...)
	}
	const next = "run ceph health detail, then check this node's network to the OSDs. I/O resumes by itself; a forced unmap or a reboot loses writes."
	findings := gatherRBD(harms, "", next, func(images string) string {
		return fmt.Sprintf("Ceph completes none of the I/O in flight to %s.", images)
	})
	for i, finding := range findings {
		findings[i].Summary += waitsFor(osds[finding.Subject])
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
	return fmt.Sprintf(" The requests wait for %s.", list(sortedSet(osds)))
}
