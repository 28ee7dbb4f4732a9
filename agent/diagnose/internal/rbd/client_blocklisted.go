package rbd

import (
	"fmt"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var rbdClientBlocklisted = rule.Entry{
	Reason:    "RBDClientBlocklisted",
	Condition: rule.RBDProblem,
	Owner:     rule.OwnerStorage,
	Stages:    rule.UsingVolumes, Independent: true,
	Breaks: rule.PartDevice,
	Hides:  rule.Symptoms{At: []rule.Stage{rule.StageAttach, rule.StageMount}, Reasons: []rule.Reason{"RBDMapFailed", "FilesystemCorrupt", "FilesystemReadOnly", "VolumeIOError", "ContainerStopStuck"}},
	Meaning: "Ceph has fenced the kernel client behind a pod's volume, and fails all of its I/O. " +
		"Devices with the same options share a client, so they fail together, and so do new maps. " +
		"The kernel does not log the end of a blocklisting, so an idle device stays reported.",
	ClearedBy: "The device is unmapped, or I/O to it succeeds again.",
	Steps: []rule.Step{
		{
			ID:      "list-blocklist",
			Text:    "Find out whether another node took the image's lock, or someone fenced this one. Before Ceph 16 the word is blacklist",
			Command: "ceph osd blocklist ls",
		},
		{ID: "stop-pods", Text: "Stop every pod that uses the client's devices. Once the last is unmapped, the next map gets a new client."},
		{ID: "remove-entry-last", AfterNext: true, Text: "If the entry is for the node's whole address, remove it only after that."},
		{
			ID: "remove-entry", Risk: rule.RiskDataLoss,
			Text: "`ceph osd blocklist rm` while the images are mapped lets stale writes through, which corrupts an image that another node has used since.",
		},
	},
	Needs: []rule.Need{rule.NeedRBD, rule.NeedKernelLogWithRBD, rule.NeedPodNames, rule.NeedMounts},
	Rule:  findRBDClientBlocklisted,
	Saved: rule.Saved{
		Kernel:   []facts.KernelKind{facts.CephBlocklisted},
		Summary:  "Ceph has blocklisted the kernel's client, and fails all of its I/O",
		Explains: func(e *rule.LoggedError) bool { return e.Reason == "RBDMapFailed" || isOfRBD(e) },
	},
}

func findRBDClientBlocklisted(v *rule.View) []rule.Finding {
	var faults []imageFault
	var clients []string
	for _, device := range v.RBD.Devices {
		refusal := device.Blocklisting
		if refusal.Since.IsZero() {
			continue
		}
		// With no pod left, the mapping still keeps the refused client alive, and new maps get that client.
		uses := append(v.UsesOf(device.Stack()...), usesOutOfTable(v, device.Stack()...)...)
		if len(uses) == 0 && !device.Use.ByKubelet && !provisionedImage.MatchString(device.Image) {
			continue
		}
		fault := deviceFault(v, device, uses, refusal.Since, refusal.Evidence, func(volume, image string) string {
			return fmt.Sprintf("I/O to this pod's volume %s fails: Ceph has blocklisted this node's client of image %s.", volume, image)
		})
		if faults = append(faults, fault); fault.inlineKey == "" {
			clients = append(clients, device.ClientAddress)
		}
	}
	// A new map shares the refused client.
	if len(clients) > 0 {
		for _, failure := range mapFailures(v, mapBlocklisted) {
			faults = append(faults, failure.fault("Ceph has blocklisted this node's client"))
		}
	}
	next := whoFenced
	next.then = "Then stop every pod that uses these images, so that all are unmapped. Do not lift the entry while they are mapped: another node may have written to them."
	findings := groupFaults(faults, "", next, func(images string) string {
		return fmt.Sprintf("Ceph refuses all I/O to %s, because it has blocklisted this node's client.", images)
	})
	for i, finding := range findings {
		if addresses := rule.List(rule.SortedSet(clients)); finding.Owner != rule.OwnerWorkload && addresses != "" {
			findings[i].Elaborate(fmt.Sprintf("Ceph knows the client as %s.", addresses))
		}
	}
	return findings
}

var whoFenced = advice{next: "run ceph osd blocklist ls, and find out who fenced this node.", command: "ceph osd blocklist ls"}
