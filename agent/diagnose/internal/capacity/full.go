package capacity

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var volumeFull = rule.Entry{
	Reason:     "VolumeFull",
	Owner:      rule.OwnerWorkload,
	EventAfter: 5 * time.Second,
	Stages:     []rule.Stage{rule.StageRunning, rule.StageMount, rule.StageInit, rule.StageStart}, Independent: true,
	Breaks: rule.PartMount,
	Meaning: "A pod's volume has no inodes left, or under 1 MiB and under 1% of its bytes. On ext4, root may still write to the reserved blocks. " +
		"It is measured on ext4, xfs, NFS, SMB and CephFS.",
	ClearedBy: "The volume has room again, or the pod is deleted.",
	Steps: []rule.Step{
		{ID: "make-room", Text: "Delete files from the volume or, if its StorageClass has `allowVolumeExpansion`, raise the claim's request. A larger ext4 has more inodes too."},
		{ID: "delete-claim", Risk: rule.RiskDataLoss, Text: "Replacing the claim with a larger one destroys the data, if its reclaim policy is Delete."},
	},
	Patterns: []facts.ErrorPattern{{
		Marker: "o space left on device",
		Regexp: regexp.MustCompile(`/volumes/kubernetes\.io~(?:csi/[^/ ]+/mount|(?:nfs|local-volume|rbd|iscsi|fc|cephfs|aws-ebs|gce-pd|azure-\w+)/[^/ ]+)/\S*: [Nn]o space`),
	}},
	Needs: []rule.Need{rule.NeedPodNames, rule.NeedMounts, rule.NeedMountCalls},
	Rule:  findVolumeFull,
	Saved: rule.Saved{Summary: "a pod's volume has no bytes or no inodes left; these lines do not show which"},
}

// findVolumeFull gives one finding for each volume.
func findVolumeFull(v *rule.View) (findings []rule.Finding) {
	for _, full := range v.VolumeHealth.Full {
		lack := fmt.Sprintf("is full: it has no bytes left of its %s", rule.NameBytes(full.Bytes))
		if full.OutOfInodes {
			lack = fmt.Sprintf("is full: it has free bytes, but no inodes left of its %d", full.Inodes)
		}
		f := rule.Finding{Subject: full.Name + " " + full.Device.String(), Since: full.Since, Brief: rule.Brief{Cause: fmt.Sprintf("volume %s %s.", full.Name, lack)}}
		for _, use := range v.MountsOf(full.Device, full.Name) {
			if use.Mount.ReadOnly || !v.IsHarmed(use) || use.Pod.State == facts.PodLeaving {
				continue
			}
			growth, next, command, known := remedy(v, use)
			if len(f.Pods) == 0 {
				f.Next, f.Tentative = next, !known && v.Health[facts.StorageLookupsProbe].Working && v.Now.Sub(full.Since) < rule.EventDelay
				lack, f.Command = lack+"."+growth, command
			}
			f.Pods = append(f.Pods, rule.AffectedPod{PodRef: use.Pod.PodRef, Volumes: []string{full.Name}, Summary: fmt.Sprintf("this pod's volume %s %s", full.Name, lack), Brief: f.Brief, Next: next})
		}
		if f.Pods = rule.EachPodOnce(f.Pods); len(f.Pods) > 0 {
			f.Summary = fmt.Sprintf("volume %s of %s %s", full.Name, rule.NamePods(f.Pods), lack)
			findings = append(findings, f)
		}
	}
	return findings
}

// remedy says whether the volume can grow, in a sentence with a space before it. known is false until its claim has been read.
func remedy(v *rule.View, use rule.VolumeUse) (growth, next, command string, known bool) {
	i := slices.IndexFunc(v.Storage.Sizes, func(size facts.ClaimSize) bool {
		return size.PodUID == use.Pod.UID && size.Volume == use.Mount.Name && size.ClassRead
	})
	switch {
	case use.Pod.HasInlineVolume(use.Mount.Name):
		return "", "delete files from it, or give it more room on its server.", "", true
	case i < 0:
		return "", "delete files from it or, if its StorageClass allows expansion, raise the claim's request.", "", false
	}
	const elsewhere = "delete files from it, or copy the data to a larger claim."
	switch size := v.Storage.Sizes[i]; {
	case size.Resize.Step != 0:
		return fmt.Sprintf(" Its expansion to %s has not finished.", size.Resize.Wanted), "delete files from it, or wait for the expansion.", "", true
	case size.Expandable:
		command = rule.Shell("kubectl", "edit", "pvc", "--namespace", use.Pod.Namespace, size.Claim)
		return fmt.Sprintf(" Its StorageClass %s can expand it.", size.Class), "delete files from it, or raise spec.resources.requests.storage (" + command + ").", command, true
	case size.Class == "":
		return " It has no StorageClass, so Kubernetes cannot expand it.", elsewhere, "", true
	default:
		return fmt.Sprintf(" Its StorageClass %s cannot expand it.", size.Class), elsewhere, "", true
	}
}
