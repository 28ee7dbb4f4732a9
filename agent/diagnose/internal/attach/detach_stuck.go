package attach

import (
	"fmt"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var volumeDetachStuck = rule.Entry{
	Reason:         "VolumeDetachStuck",
	Condition:      rule.VolumeAttachProblem,
	Owner:          rule.OwnerStorage,
	EventAfter:     rule.PlainDelay,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         []rule.Stage{rule.StageAttach},
	Breaks:         rule.PartAttachment,
	Meaning: "A pod has come back to this node, and its volume's earlier VolumeAttachment is being deleted but does not go. Only one that keeps failing gets its Event before 20 s. " +
		"The agent sees a stuck detach only where a pod waits for it; `kubectl sleuth volume` lists the others.",
	ClearedBy: "The detach finishes, or the pod is deleted.",
	Steps: []rule.Step{
		checkAttacherStep,
		{ID: "check-storage", AfterNext: true, Text: "If there is a detach error, look at the volume in the storage system."},
		removeFinalizer,
	},
	Needs:       []rule.Need{rule.NeedPods, rule.NeedMounts, rule.NeedStorage, rule.NeedAPI},
	Rule:        rule.PerWaitingPod(findVolumeDetachStuck),
	ClusterRule: findDetachesInCluster,
	Advise:      adviseOnAttachment,
	Saved: rule.Saved{
		Kinds:   []facts.SignalKind{facts.DetachError},
		Summary: "a volume's detach does not finish",
	},
}

func findVolumeDetachStuck(v *rule.View, pod *rule.WaitingPod) (rule.WaitCause, bool) {
	volume, b, ok := attachCause(v, pod, facts.Detaching)
	b.Because = fmt.Sprintf("volume %s cannot be attached again until its earlier VolumeAttachment %s is gone, and that detach does not finish.",
		volume.Name, volume.Attachment.Name)
	b.Brief = rule.Brief{Cause: fmt.Sprintf("an earlier detach of volume %s does not finish, so it cannot be attached again.", volume.Name), Verdict: notItsNode(v, pod)}
	b.Next, b.Then = rule.CheckAttacher(volume)+".", "Leave the finalizer: removing it detaches nothing."
	return b, ok
}

func findDetachesInCluster(v *rule.View) []rule.Finding {
	return stuckAttachments(v, func(a facts.VolumeAttachment, node string) string {
		return fmt.Sprintf("volume %s is not yet detached from %s: VolumeAttachment %s is being deleted, and has not gone.", a.Volume, node, a.Name)
	}, facts.Detaching)
}
