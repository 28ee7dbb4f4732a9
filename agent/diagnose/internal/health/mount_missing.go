package health

import (
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var mountMissing = rule.Entry{
	Reason:         "MountMissing",
	Condition:      rule.VolumeHealthProblem,
	Owner:          rule.OwnerNode,
	EventAfter:     missingAfter,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         []rule.Stage{rule.StageRunning}, Independent: true,
	Breaks: rule.PartMount,
	Hides:  rule.Symptoms{Reasons: []rule.Reason{"VolumeUnmountStuck"}},
	Meaning: "A volume of a pod that has started is no longer mounted on the node, and the kubelet has not noticed. " +
		"A running container may still have it, but one that starts now gets a bare directory on the node's own disk. " +
		"A CSI driver that mounts nothing and leaves its directory empty looks the same. A subPath's own bind mount is not checked.",
	ClearedBy: "The volume is mounted again, or the pod is deleted.",
	Steps: []rule.Step{
		{ID: "find-unmounter", Text: "Find what unmounted it: a cleanup script, a CSI driver's restart, or systemd after its device went away."},
		{ID: "delete-pod", Text: "Save anything that was written to the bare directory. Then delete the pod, so that the volume is mounted afresh."},
		{ID: "restart-container", Risk: rule.RiskDataLoss, Text: "Restarting only the container starts it on an empty directory, where a database may initialise itself anew."},
	},
	Needs: []rule.Need{rule.NeedPods, rule.NeedMounts, rule.NeedVolumeHealth},
	Rule:  findMountMissing,
}

// missingAfter outlasts a driver's own remount, and a read of the mount table that skipped a line as it changed.
const missingAfter = rule.PlainDelay

// findMountMissing gives one finding for all filesystems and one for all raw devices, since one script or one driver most often took them all.
func findMountMissing(v *rule.View) []rule.Finding {
	var mounted, raw []fault
	for _, missing := range v.VolumeHealth.Missing {
		if pod := v.PodByDirUID[missing.PodDirUID]; pod != nil && pod.State == facts.PodStarted {
			a := fault{
				since: missing.Since,
				uses:  []rule.VolumeUse{{Pod: pod, Mount: facts.VolumeMount{Name: missing.Name}}},
				next:  "find what unmounted it, and save anything that was written to the bare directory.",
				then:  "Then delete the pod, so that the volume is mounted afresh.",
			}
			if missing.Raw {
				a.subject, a.next, a.then = "raw", "find what unmounted it.", "Then delete the pod, so that the volume is mapped afresh."
				raw = append(raw, a)
			} else {
				mounted = append(mounted, a)
			}
		}
	}
	const harm = " no longer mounted on the node: a container that starts now gets a bare directory on the node's own disk"
	const rawHarm = " no longer mapped on the node: a container that starts now cannot get the device"
	findings := append(findingsOf(v, mounted, missingAfter, "is"+harm, "are"+harm), findingsOf(v, raw, missingAfter, "is"+rawHarm, "are"+rawHarm)...)
	for i := range findings {
		v.AdviseDeleting(&findings[i])
	}
	return findings
}
