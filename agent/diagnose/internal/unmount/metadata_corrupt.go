package unmount

import (
	"fmt"
	"path"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var volumeMetadataCorrupt = rule.Entry{
	Reason:         "VolumeMetadataCorrupt",
	Condition:      rule.VolumeMountProblem,
	Owner:          rule.OwnerNode,
	EventAfter:     rule.PlainDelay,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         []rule.Stage{rule.StageUnmount}, Independent: true,
	Breaks: rule.PartMount,
	Hides:  rule.Symptoms{Reasons: []rule.Reason{"VolumeUnmountStuck"}},
	Meaning: "A CSI volume of a pod that is leaving is still mounted, and the `vol_data.json` beside it is missing, empty or not valid. " +
		"Without it the kubelet cannot tell which driver to call.",
	ClearedBy: "The file is written again, or the volume is unmounted.",
	Steps: []rule.Step{
		{ID: "rewrite-file", Text: "Write the file again with `driverName`, `volumeHandle` and `specVolID` (the PersistentVolume's name). The kubelet retries at once."},
		{ID: "check-disk", AfterNext: true, Text: "Check whether the kubelet's disk has been full."},
		{ID: "remove-directory", Risk: rule.RiskDataLoss, Text: "Removing the pod's directory deletes the data of the volume that is mounted in it."},
	},
	Needs: []rule.Need{rule.NeedPods, rule.NeedMounts},
	Rule:  findVolumeMetadataCorrupt,
	Saved: rule.Saved{
		Causes:  []facts.Cause{facts.MetadataUnreadable},
		Summary: "the kubelet cannot unmount a CSI volume, because its vol_data.json is missing or not valid",
		Read:    func(e *rule.LoggedError) { e.Routine = e.AtStart },
	},
}

// findVolumeMetadataCorrupt is tentative until the pod has stopped, since the kubelet reads the file only then.
func findVolumeMetadataCorrupt(v *rule.View) []rule.Finding {
	var findings []rule.Finding
	for _, broken := range v.Mounts.BadMetadata {
		finding := rule.Finding{
			Subject: broken.Mount.PodDirUID + "/" + broken.Mount.Name,
			Since:   broken.Since,
			Volumes: []string{broken.Mount.Name},
			Summary: fmt.Sprintf("the kubelet cannot unmount volume %s of a pod that is gone, because %s is %s.", broken.Mount.Name, broken.Path, broken.Fault),
			Next:    "write that file again, with the driverName and volumeHandle of the PersistentVolume, as in another volume's.",
			Then:    "Remove no directory there: the volume is still mounted.",
			Brief:   rule.Brief{Cause: fmt.Sprintf("the kubelet's %s of volume %s is %s, so it cannot unmount it.", path.Base(broken.Path), broken.Mount.Name, broken.Fault)},
		}
		if pod := v.PodByDirUID[broken.Mount.PodDirUID]; pod != nil {
			because := fmt.Sprintf("cannot finish because the kubelet cannot unmount its volume %s: %s is %s.", broken.Mount.Name, broken.Path, broken.Fault)
			finding.Summary = fmt.Sprintf("pod %s %s", pod, because)
			finding.Pods = []rule.AffectedPod{{PodRef: pod.PodRef, Volumes: finding.Volumes, Summary: "this pod " + because, Brief: finding.Brief}}
			finding.Tentative = !pod.Stopped
		}
		findings = append(findings, finding)
	}
	return findings
}
